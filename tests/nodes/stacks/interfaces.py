"""Message packages for the stand-ins, made by ROS's own generators so that DDS really carries them.

No registry has these packages. Only the fields in use are stated, with their real names and types.
Usage: python interfaces.py FOLDER, which then belongs on PYTHONPATH.
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
from ament_index_python import get_package_prefix

HEADER = "std_msgs/Header header"
PACKAGES = {
    "px4_msgs": {
        "msg/VehicleOdometry": "uint64 timestamp; float32[3] position; float32[3] velocity;"
        "uint8 reset_counter",
        "msg/TrajectorySetpoint": "uint64 timestamp; float32[3] position; float32[3] velocity;"
        "float32[3] acceleration; float32[3] jerk; float32 yaw; float32 yawspeed",
        "msg/OffboardControlMode": "uint64 timestamp; bool velocity; bool acceleration",
        "msg/VehicleControlMode": "bool flag_armed; bool flag_control_offboard_enabled",
    },
    "mavros_msgs": {
        "msg/State": "bool armed; string mode",
        "msg/PositionTarget": f"{HEADER}; uint8 coordinate_frame; uint16 type_mask;"
        "geometry_msgs/Vector3 velocity; geometry_msgs/Vector3 acceleration_or_force",
    },
    "ackermann_msgs": {
        "msg/AckermannDrive": "float32 steering_angle; float32 speed",
        "msg/AckermannDriveStamped": f"{HEADER}; AckermannDrive drive",
    },
    "crazyflie_interfaces": {
        "msg/Position": f"{HEADER}; float32 x; float32 y; float32 z; float32 yaw",
        "srv/NotifySetpointsStop": "uint32 remain_valid_millisecs; ---",
        "srv/Land": "float32 height; builtin_interfaces/Duration duration; ---",
    },
}
USED = ("builtin_interfaces", "std_msgs", "geometry_msgs", "service_msgs")
TRANSPORT = "rosidl_typesupport_fastrtps_c"


def generate(package, folder, ros):
    from rosidl_adapter import convert_to_idl
    from rosidl_generator_c.cli import GenerateC
    from rosidl_generator_py.cli import GeneratePython
    from rosidl_typesupport_c.cli import GenerateCTypesupport
    from rosidl_typesupport_fastrtps_c.cli import GenerateFastRTPSCTypesupport

    output, idl = folder / package, []
    for name, fields in PACKAGES[package].items():
        file = Path(f"{name}.{name[:3]}")
        (output / file).parent.mkdir(parents=True, exist_ok=True)
        (output / file).write_text("".join(f"{field.strip()}\n" for field in fields.split(";")))
        convert_to_idl(output, package, file, output)
        idl.append(f"{output}:{name}.idl")
    used = [ros / "share" / name for name in USED]
    for generator in (
        GenerateC("c"),
        GenerateFastRTPSCTypesupport("fastrtps"),
        GenerateCTypesupport("support", typesupport_implementations=[TRANSPORT]),
        GeneratePython("py", typesupport_implementations=["rosidl_typesupport_c"]),
    ):
        generator.generate(package, idl, used, output)


def build(folder):
    """One library holds every package, and stands under each one's name: compiling is slow."""
    ros = Path(get_package_prefix("std_msgs"))
    for package in PACKAGES:
        generate(package, folder, ros)
    includes = [folder, sysconfig.get_path("include"), np.get_include(), ros / "include"]
    flags = ["-w", "-fPIC", *(f"-I{path}" for path in [*includes, *(ros / "include").iterdir()])]
    joined = folder / "joined.cpp"
    joined.write_text("".join(f'#include "{path}"\n' for path in folder.glob("*/**/*.cpp")))
    kinds = ("generator_c", "generator_py", "typesupport_c", "typesupport_fastrtps_c")
    libraries = [f"-l{name}__rosidl_{kind}" for name in USED for kind in kinds]
    libraries += ["-lstdc++", "-lfastcdr", f"-l{TRANSPORT}", "-lrosidl_runtime_c", "-lrcutils"]
    sources, library = [joined, *folder.glob("*/**/*.c")], folder / "interfaces.so"
    command = ["cc", "-shared", *flags, *sources, f"-L{ros / 'lib'}", *libraries, "-o", library]
    subprocess.run(command, check=True)
    for package in PACKAGES:
        (folder / package / "__init__.py").touch()
        (folder / package / f"{package}_s__rosidl_typesupport_c.so").symlink_to(library)


if __name__ == "__main__":
    os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)  # where the wheels put ROS
    build(Path(sys.argv[1]).resolve())
