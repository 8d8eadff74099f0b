"""What each tuned setting scores: the greedy policy's mean return, over many seeds."""

import argparse

import jax
import numpy as np

import purerl as rl
from benchmarks.learning import scores
from purerl.agents import AGENTS
from purerl.envs import env_ids
from purerl.experiments.tuning import tuned_settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=list(AGENTS))
    parser.add_argument("--seeds", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Agent | Environment | Steps | Median | Three worst seeds |\n|---|---|---|---|---|")
    for name in options.agents:
        for env in (env for env in env_ids() if tuned_settings(name, env)):
            agent, steps = rl.tuned(name, env)
            found = scores(jax.random.key(options.seed), agent, env, steps, options.seeds)
            worst = ", ".join(f"{score:.0f}" for score in np.sort(found)[:3])
            print(
                f"| `{name}` | {env} | {steps:,} | {np.median(found):.0f} | {worst} |", flush=True
            )


if __name__ == "__main__":
    main()
