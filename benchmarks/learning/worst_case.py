"""Each agent's default settings beside their neighbours, by their worst task.

On a task, a random policy scores 0 and the best run of any agent 1. Finished runs are kept in the
folder `--out`, so the command can be stopped and run again.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

from benchmarks.reporting import print_header, print_row
from benchmarks.trials import kept_trials, random_return
from purerl.agents import AGENTS

DISCRETE = ["CartPole-v1", "Acrobot-v1", "Catch-bsuite"]
CONTINUOUS = ["Pendulum-v1", "Reacher-misc"]
TASKS = {"dqn": DISCRETE, "pqn": DISCRETE, "ddpg": CONTINUOUS, "td3": CONTINUOUS}
STEPS = {"reinforce": 500_000, "dqn": 50_000, "ddpg": 10_000, "td3": 10_000, "sac": 10_000}


def neighbours(agent):
    """No change, then the learning rate and one more setting, a third and three times as large."""
    yield {}
    for factor in (1 / 3, 3):
        yield {"learning_rate": factor * agent.learning_rate}
        if "target_rate" in agent.settings:
            yield {"target_rate": factor * (agent.target_rate or 0.02)}
        elif "gae_lambda" in agent.settings:
            yield {"gae_lambda": 1 - factor * (1 - agent.gae_lambda)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=list(AGENTS))
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--out", type=Path, default=Path("runs/worst-case"))
    options = parser.parse_args()

    scores = {env: {} for env in DISCRETE + CONTINUOUS}
    for name in options.agents:
        default, steps = AGENTS[name](), STEPS.get(name, 200_000)
        for env in TASKS.get(name, scores):
            for change in neighbours(default):
                label = ", ".join(f"`{setting}={x:.2g}`" for setting, x in change.items())
                agent = default.replace(**change)
                found, _ = kept_trials(agent, env, steps, options.seeds, options.out)
                scores[env].setdefault(name, {})[label or "defaults"] = found
            jax.clear_caches()

    scaled = {name: {} for name in options.agents}
    for env, by_agent in scores.items():
        random = random_return(env)
        best = max((x.max() for runs in by_agent.values() for x in runs.values()), default=None)
        for name, runs in by_agent.items():
            for label, found in runs.items():
                score = (found.mean() - random) / (best - random)
                scaled[name].setdefault(label, []).append((score, env))

    print_header("Agent", "Defaults: mean", "Worst", "On", "Best neighbour", "Mean", "Worst")
    for name, by_label in scaled.items():
        own = by_label.pop("defaults")
        label = max(by_label, key=lambda label: min(by_label[label]))
        print_row(f"`{name}`", *summary(own), min(own)[1], label, *summary(by_label[label]))


def summary(by_task):
    scores = [score for score, _ in by_task]
    return f"{np.mean(scores):.2f}", f"{min(scores):.2f}"


if __name__ == "__main__":
    main()
