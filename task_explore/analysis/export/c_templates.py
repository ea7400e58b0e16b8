"""The fixed parts of the exported C. `$p` is the prefix of public names, and `$P` its capitals."""

HEADER = """\
$about

#ifndef ${P}_EXPORT_H
#define ${P}_EXPORT_H

#ifdef __cplusplus
extern "C" {
#endif

$sizes

$declarations

/* The state x of a robot that has long been as measured, under the input u. */
void ${p}_at_rest(const double *measured, const double *u, double *x);

/* The expected next state, where u is the input that acts now: the one sent ${P}_DELAY steps ago.
 * x has ${P}_STATES values: the ${P}_MEASURED ones, then any past. next may be x. */
void ${p}_step(const double *x, const double *u, double *next);
$policy
#ifdef __cplusplus
}
#endif

#endif
"""

POLICY_HEADER = """
typedef enum {
    ${P}_OK,
    ${P}_BAD_ARGUMENT, /* a state, a goal or the last input is not a number below 1e100 in size */
    ${P}_UNDEFINED,    /* the policy has no finite input here */
    ${P}_FINISHED      /* the episode is over */
} ${p}_status;

/* All that a policy remembers. Each robot needs its own. */
typedef struct {
    unsigned long long step; /* calls since the reset; the time is step * ${P}_DT */
    double sent[${P}_DELAY + 1][${P}_INPUTS]; /* oldest first */
    double x[${P}_STATES]; /* the last state, with its past */
    int started;
    unsigned long long missed; /* states lost since the last good one */
} ${p}_controller;

/* Call this first, and after any pause. held is the input now in force, or NULL for trim. */
void ${p}_reset(${p}_controller *controller, const double *held);

/* The policy that can run for ever. Call it every ${P}_DT seconds with the measured state, and send
 * u, which keeps the input and rate limits. goal has ${P}_GOALS values, or is NULL for the task's.
 * With any status but ${P}_OK, u is the safe command, whatever the rate limits. */
${p}_status ${p}_policy(
    ${p}_controller *controller, const double *measured, const double *goal, double *u);
$episode
/* If something other than the policy's last u was sent, say what, before the next call. */
void ${p}_sent(${p}_controller *controller, const double *u);
"""

EPISODE_HEADER = """
/* Likewise, the best policy for one episode of ${P}_HORIZON steps. Its gains fade at the end. */
${p}_status ${p}_episode_policy(
    ${p}_controller *controller, const double *measured, const double *goal, double *u);
"""

SOURCE = """\
/* Written by task-explore export. $p.h says what this is, and what it leaves behind. */

#include <math.h>

#include "$p.h"

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "compile this file without -ffast-math, which removes its checks for NaN"
#endif
typedef char double_must_have_64_bits[sizeof(double) >= 8 ? 1 : -1];

enum { NX = ${P}_STATES, NM = ${P}_MEASURED, NU = ${P}_INPUTS, NPHI = $n_phi };

$definitions

$helpers

static void copy(const double *from, int n, double *to)
{
    for (int i = 0; i < n; i++) to[i] = from[i];
}

static double dot(const double *a, const double *b, int n)
{
    double sum = 0;
    for (int i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

/* The features, then the known next states. */
$basis
$matrix

void ${p}_at_rest(const double *measured, const double *u, double *x)
{
    copy(measured, NM, x);
    for (int i = NM; i < NX; i += NM + NU) {
        copy(measured, NM, x + i);
        copy(u, NU, x + i + NM);
    }
}

void ${p}_step(const double *x, const double *u, double *next)
{
    double terms[$n_basis];
    basis(x, u, terms);
    $rows
}
$policy"""

POLICY = """
enum { DELAY = ${P}_DELAY, NCONTEXT = 1 + ${P}_GOALS }; /* the context: the time, then the goal */

typedef void control_law(const double *x, const double *context, unsigned long long k, double *u);

static int below(const double *values, int n, double bound)
{
    for (int i = 0; i < n; i++)
        if (!(fabs(values[i]) < bound)) return 0;
    return 1;
}

static double clip(double value, double lowest, double highest)
{
    return value < lowest ? lowest : value > highest ? highest : value;
}

static void limit(double *u)
{
    for (int i = 0; i < NU; i++)
        u[i] = clip(u[i], ${p}_input_limits[0][i], ${p}_input_limits[1][i]);
}

$tables

$law
/* Move the past along by a step, and take in the measured state unless it is lost (NULL). The
 * states that were lost are interpolated when the next good one comes. */
static void remember(${p}_controller *controller, const double *measured)
{
    double *x = controller->x;
    if (!controller->started) {
        if (measured) ${p}_at_rest(measured, controller->sent[0], x);
        controller->started = measured != 0;
        return;
    }
    for (int i = NX - 1; i >= NM; i--)
        x[i] = i < 2 * NM ? x[i - NM] : i < 2 * NM + NU ? controller->sent[0][i - 2 * NM]
                                                        : x[i - NM - NU];
    if (!measured) {
        controller->missed++;
        return;
    }
    for (int k = 1; k <= ${P}_MEMORY && (unsigned)k <= controller->missed; k++)
        for (int i = 0; i < NM; i++)
            x[k * (NM + NU) - NU + i] =
                measured[i] + (x[i] - measured[i]) * k / (double)(controller->missed + 1);
    controller->missed = 0;
    copy(measured, NM, x);
}

static ${p}_status decide(
    control_law *law, int law_ends, ${p}_controller *controller, const double *measured,
    const double *goal, double *u)
{
    double x[NX], context[NCONTEXT], beside[NU];
    const double *last = controller->sent[DELAY];
    const int seen = below(measured, NM, 1e100);
    copy(own_context, NCONTEXT, context);
    if (goal) copy(goal, NCONTEXT - 1, context + 1);
    context[0] = (double)controller->step * ${P}_DT + DELAY * ${P}_DT;
    remember(controller, seen ? measured : 0);
    if (!seen || !below(context, NCONTEXT, 1e100) || !below(last, NU, 1e100))
        return ${P}_BAD_ARGUMENT;
    if (law_ends && controller->step >= ${P}_HORIZON) return ${P}_FINISHED;

    /* The law acts on the state predicted for when its input arrives. */
    copy(controller->x, NX, x);
    for (int k = 1; k <= DELAY; k++) ${p}_step(x, controller->sent[k], x);
    law(x, context, controller->step + DELAY, u);
    limit(u);
    if (!below(u, NU, HUGE_VAL)) {
        /* Where the law is 0/0, as atan(y/x) is at the origin, take its value just beside. */
        for (int i = 0; i < NX; i++) x[i] += 1e-12 * (1 + fabs(x[i]));
        law(x, context, controller->step + DELAY, beside);
        limit(beside);
        for (int i = 0; i < NU; i++)
            if (!isfinite(u[i])) u[i] = beside[i];
        if (!below(u, NU, HUGE_VAL)) return ${P}_UNDEFINED;
    }
    for (int i = 0; i < NU; i++)
        u[i] = clip(u[i], last[i] - max_change[i], last[i] + max_change[i]);
    limit(u);
    return ${P}_OK;
}

static ${p}_status finish(${p}_status status, ${p}_controller *controller, double *u)
{
    if (status != ${P}_OK) copy(${p}_safe_command, NU, u);
    for (int k = 0; k < DELAY; k++) copy(controller->sent[k + 1], NU, controller->sent[k]);
    ${p}_sent(controller, u);
    controller->step++;
    return status;
}

void ${p}_reset(${p}_controller *controller, const double *held)
{
    controller->step = controller->missed = 0;
    controller->started = 0;
    for (int k = 0; k <= DELAY; k++) copy(held ? held : ${p}_trim, NU, controller->sent[k]);
}

void ${p}_sent(${p}_controller *controller, const double *u)
{
    copy(u, NU, controller->sent[DELAY]);
}

${p}_status ${p}_policy(
    ${p}_controller *controller, const double *measured, const double *goal, double *u)
{
    return finish(decide(stationary, 0, controller, measured, goal, u), controller, u);
}
$episode"""

EPISODE = """
${p}_status ${p}_episode_policy(
    ${p}_controller *controller, const double *measured, const double *goal, double *u)
{
    return finish(decide(episode, 1, controller, measured, goal, u), controller, u);
}
"""

PARAMETRIC = """\
$formulas
static void stationary(const double *x, const double *context, unsigned long long step, double *u)
{
    (void)step;
    expressions(x, context, parameters, u);
}
"""

LQR = """\
enum { NR = $n_reference, AHEAD = $n_ahead, LAST = ${P}_HORIZON - 1 };

/* The terms through which the time and the goal move the cost's set points. */
$formulas
/* Stationary LQR with reference preview. */
static void stationary(const double *x, const double *context, unsigned long long step, double *u)
{
    double later[NCONTEXT], r[NR];
    (void)step;
    copy(context, NCONTEXT, later);
    for (int i = 0; i < NU; i++) u[i] = dot(feedback[i], x, NX);
    for (int j = 0; j < AHEAD; j++) {
        later[0] = context[0] + j * ${P}_DT;
        reference(later, r);
        for (int i = 0; i < NU; i++) u[i] += dot(preview[j][i], r, NR);
    }
}

/* Finite-horizon LQR. Another goal than the task's costs a backward pass for the feedforward. */
static void episode(const double *x, const double *context, unsigned long long step, double *u)
{
    const int now = step < LAST ? (int)step : LAST;
    double asked[NCONTEXT], own[NCONTEXT], r[NR], own_r[NR];
    double slope[NX + NU] = {0}, costate[NX] = {0};
    int moved = 0;
    copy(context, NCONTEXT, asked);
    copy(own_context, NCONTEXT, own);
    for (int i = 1; i < NCONTEXT; i++) moved |= asked[i] != own[i];
    for (int k = LAST; moved && k >= now; k--) {
        asked[0] = own[0] = k * ${P}_DT;
        reference(asked, r);
        reference(own, own_r);
        for (int i = 0; i < NR; i++) r[i] -= own_r[i];
        for (int i = 0; i < NX + NU; i++) {
            slope[i] = dot(reference_weights[i], r, NR);
            for (int j = 0; j < NX; j++) slope[i] += costate[j] * transition[j][i];
        }
        for (int i = 0; i < NX; i++) {
            costate[i] = slope[i];
            for (int j = 0; j < NU; j++) costate[i] += slope[NX + j] * gains[k][j][i];
        }
    }
    for (int i = 0; i < NU; i++)
        u[i] = dot(gains[now][i], x, NX) + gains[now][i][NX]
            + dot(response[now][i], slope + NX, NU);
}
"""
