"""Tune with Optuna, a batch of trials at a time. Every batch runs the same compiled program.

pip install optuna && python examples/optuna_search.py
"""

import jax
import optuna

import purerl as rl


def search(agent, env, steps, batches=4, trials=8, seeds=4, **options):
    # The constant liar keeps the trials of one batch apart.
    sampler = optuna.samplers.TPESampler(seed=0, constant_liar=True, n_startup_trials=trials)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for batch in range(batches):
        asked = [study.ask() for _ in range(trials)]
        points = [
            {
                "learning_rate": trial.suggest_float("learning_rate", 1e-4, 3e-2, log=True),
                "gamma": trial.suggest_float("gamma", 0.8, 1.0),
            }
            for trial in asked
        ]
        runs = rl.sweep(jax.random.key(batch), agent, env, points, seeds, steps, **options)
        for trial, score in zip(asked, runs.scores().mean(1), strict=True):
            study.tell(trial, score)
    return study


if __name__ == "__main__":
    study = search(rl.ppo(), "CartPole-v1", steps=10_000, eval_episodes=32)
    print(study.best_params, study.best_value)
