"""Default ppo, dqn and sac beside a random policy, on every gymnax environment that can be learned.

Each finished cell is kept in the folder `--out`, so the command can be stopped and run again.
"""

import argparse
from pathlib import Path

import jax

import purerl as rl
from benchmarks.reporting import print_header, print_row, rounded, with_range
from benchmarks.trials import kept_trials, random_return
from purerl.agents import AGENTS
from purerl.spaces import Discrete

# The first downloads its data, and the second shuffles its arms at every pull.
LEFT_OUT = {"MNISTBandit-bsuite", "SimpleBandit-bsuite"}
STEPS = {"ppo": 300_000, "dqn": 60_000, "sac": 15_000}


def cell(name, env, seeds, folder):
    if name == "dqn" and not isinstance(rl.make_env(env).task.actions, Discrete):
        return ""
    scores, _ = kept_trials(AGENTS[name](), env, STEPS[name], seeds, folder)
    jax.clear_caches()
    return with_range(scores, rounded)


def main():
    learnable = [env for env in rl.envs.env_ids() if env not in LEFT_OUT]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=learnable)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/every-env"))
    options = parser.parse_args()
    print_header("Environment", "Random", *(f"`{x}`, {n // 1000}k" for x, n in STEPS.items()))
    for env in options.envs:
        cells = [cell(name, env, options.seeds, options.out) for name in STEPS]
        print_row(env, rounded(random_return(env)), *cells)


if __name__ == "__main__":
    main()
