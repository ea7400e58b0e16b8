"""What the supervisor knows of the other nodes, from the values in their statuses.

| Value | From | Means |
|---|---|---|
| episodes | estimator | the newest model is from this many episodes |
| final | estimator | exploration is over, and the last model has this checksum |
| flights | estimator | it has judged this many flights of trials since the last episode |
| due | estimator | the law that is to fly next, before the last model's policy is served |
| published, planned_on | estimator, explorer | the checksum of the newest model that each has |
| planned | explorer | it is ready for the episode with this index |
| considered | controller | it has checked the model with this checksum |
| refusal | controller | why it has no policy to serve |
"""

import zlib
from collections.abc import Mapping

from task_explore.runtime.processes import is_running, machine, time_run
from task_explore.runtime.supervision import BASELINE, EXPLORE, SERVE, TRIAL

HUNG = 5  # looks, a second apart, between which a node has not run at all


def checksum(text: str) -> str:
    """A short name for a model's text."""
    return f"{zlib.crc32(text.encode()):08x}"


class NodeMonitor:
    """The nodes called `names`."""

    def __init__(self, names: list[str]) -> None:
        self._names, self._machine = names, machine()
        self._values: dict[str, Mapping[str, str]] = {}
        self._pids: dict[str, int] = {}
        self._run: dict[str, tuple[int, int]] = {}  # each node's time run, and looks since it grew
        self.recorded = 0  # episodes

    def hear(self, name: str, values: Mapping[str, str]) -> None:
        """Take in a node's status."""
        if name in self._names:
            self._values[name] = values
            if values.get("machine") == self._machine:
                self._pids[name] = int(values["pid"])

    def __getitem__(self, key: str) -> str:
        return next((values[key] for values in self._values.values() if key in values), "")

    def dead(self) -> list[str]:
        """The nodes on this machine that have ended."""
        return [name for name, pid in self._pids.items() if not is_running(pid)]

    def look(self) -> None:
        """Call this once a second. A node runs ten times a second, even with nothing to do."""
        for name, pid in self._pids.items():
            now, (before, looks) = time_run(pid), self._run.get(name, (0, 0))
            self._run[name] = now, looks + 1 if 0 < now == before else 0

    def hung(self) -> list[str]:
        """The nodes on this machine that are blocked or suspended."""
        return [name for name, (_, looks) in self._run.items() if looks >= HUNG]

    def awaited(self, episode: int, flights: int = 0) -> str:
        """The node that has to act next, when `cleared` gives nothing."""
        if int(self["flights"] or 0) < flights:
            return "estimator"
        if self["episodes"] == "" or self["final"]:
            return "controller"
        if "recorder" in self._names and self.recorded < episode:
            return "recorder"
        return "explorer" if self["episodes"] == str(episode) != self["planned"] else "estimator"

    def objection(self) -> str:
        """Why the run cannot start, if it cannot."""
        if dead := self.dead():
            return f"the {dead[0]} has died: launch again, with resume"
        if hung := self.hung():
            return f"the {hung[0]} hangs"
        missing = [name for name in self._names if name not in self._values]
        return f"not ready yet: {', '.join(missing)}" if missing else ""

    def cleared(self, episode: int, exploring: bool, flights: int = 0) -> str | None:
        """The phase that the nodes are ready for, after `episode` episodes and then `flights`."""
        if int(self["flights"] or 0) != flights:
            return None
        learning = self["episodes"] != ""
        if learning and not self["final"]:
            ready = self["episodes"] == self["planned"] == str(episode)
            ready &= self["published"] == self["planned_on"]
            return EXPLORE if ready and exploring else None
        phase = {"fallback": BASELINE, "policy": TRIAL}.get(self["due"], SERVE)
        return phase if self._checked and not self["refusal"] else None

    @property
    def refusal(self) -> str:
        """Why there is no policy to serve, once that is settled."""
        return self["refusal"] if self._checked else ""

    @property
    def _checked(self) -> bool:
        if self["episodes"] == "":
            return bool(self["considered"])
        return bool(self["final"]) and self["final"] in self["considered"].split()
