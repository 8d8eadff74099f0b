"""How often an H100 would wait for the host in `train`: counts from its program, for each agent."""

import argparse

import jax

import purerl as rl
from benchmarks.reporting import print_header, print_row
from benchmarks.speed.h100 import estimate
from purerl.agents import AGENTS
from purerl.training.state import plan

ITERATIONS = 4_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=list(AGENTS))
    parser.add_argument("--env", help="by default Pendulum, or CartPole for discrete actions")
    options = parser.parse_args()
    print_header("Agent", "Launches per iteration", "Warm-up iterations", "Waits in the whole run")
    for name in options.agents:
        agent = AGENTS[name]()
        env = rl.make_env(options.env or ("CartPole-v1" if name[-2:] == "qn" else "Pendulum-v1"))
        budget = plan(agent, env, ITERATIONS * plan(agent, env, 1).steps)

        def train(key, agent=agent, env=env, steps=budget.steps):
            run = rl.train(key, agent, env, steps)
            return run.params, run.means

        totals = estimate(train, (jax.random.key(0),)).totals
        warmup = agent.algorithm.experience.warm_from(budget)
        print_row(
            name, f"{totals['launches'] / ITERATIONS:,.0f}", f"{warmup:,}", f"{totals['waits']:,}"
        )


if __name__ == "__main__":
    main()
