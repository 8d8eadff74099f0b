"""Every agent and kind of network, at its default size and with ten times the data per update.

GFLOP/s counts the matrix products alone, so a low figure shows time that they do not explain.
"""

import argparse
import math
import statistics

import jax
from jax.extend.core import jaxprs_in_params

import purerl as rl
from benchmarks.reporting import print_header, print_row, rounded, timed
from purerl.agents import AGENTS
from purerl.training.state import plan

CASES = {
    **{
        name: (factory(), "Pendulum-v1" if name in ("ddpg", "td3", "sac") else "CartPole-v1")
        for name, factory in AGENTS.items()
    },
    "ppo, GRU": (rl.ppo(torso=rl.networks.GRU(64)), "CartPole-v1"),
    "ppo, LSTM": (rl.ppo(torso=rl.networks.LSTM(64)), "CartPole-v1"),
    "ppo, CNN": (rl.ppo(torso=rl.networks.CNN()), "Breakout-MinAtar"),
}
WORK = 1e10  # operations in a timed call
OPEN_LOOP_TRIPS = 10  # TRPO's conjugate gradients; its line search takes fewer


def operations(jaxpr):
    """Multiplications and additions in matrix products. A conditional counts its dearest side."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            total += 2 * depth * equation.outvars[0].aval.size
        trips = {"scan": equation.params.get("length"), "while": OPEN_LOOP_TRIPS}
        inner = max(map(operations, jaxprs_in_params(equation.params)), default=0)
        total += trips.get(equation.primitive.name, 1) * inner
    return total


def measure(agent, env, factor):
    sizes = {k: factor * x for k, x in agent.settings.items() if k in ("num_envs", "batch_size")}
    no_warmup = {"warmup_steps": 0} if "warmup_steps" in agent.settings else {}
    agent, env, key = agent.replace(**sizes, **no_warmup), rl.make_env(env), jax.random.key(0)
    steps = plan(agent, env, 1).steps
    with rl.plain_programs():
        each = operations(jax.make_jaxpr(lambda key: rl.train(key, agent, env, steps))(key).jaxpr)
    count = math.ceil(WORK / each)
    seconds = statistics.median(
        timed(rl.train, key, agent, env, count * steps)[1] for _ in range(5)
    )
    return rounded(count * steps / seconds), f"{count * each / seconds / 1e9:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    print_header("Agent", "Steps/s", "GFLOP/s", "Ten times: steps/s", "GFLOP/s")
    for name in parser.parse_args().cases:
        print_row(name, *measure(*CASES[name], 1), *measure(*CASES[name], 10))


if __name__ == "__main__":
    main()
