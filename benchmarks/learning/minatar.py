"""Tuned settings on MinAtar, for 10 million steps. On a CPU a seed takes minutes."""

import argparse
from pathlib import Path

import purerl as rl
from benchmarks.reporting import print_header, print_row, rounded
from benchmarks.trials import kept_trials

GAMES = ["Breakout", "SpaceInvaders", "Asterix", "Freeway"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent")
    parser.add_argument("games", nargs="*", default=GAMES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/minatar"))
    options = parser.parse_args()
    print_header("Game", "Agent", "Episode limit", "Each seed")
    for game in options.games:
        env = rl.make_env(f"{game}-MinAtar")
        agent, steps = rl.tuned(options.agent, env.name)
        scores, _ = kept_trials(agent, env.name, steps, options.seeds, options.out)
        listed = ", ".join(map(rounded, scores))
        print_row(game, f"`{agent.name}`", f"{env.task.max_steps:,}", listed)


if __name__ == "__main__":
    main()
