"""Textbook MDPs."""

import numpy as np

from purerl.base.rules import Count
from purerl.tabular.mdp import MDP, make_mdp


def short_corridor(gamma: float = 1.0) -> MDP:
    """Three states that look alike, with left (0) and right (1) swapped in the second.

    Each step pays -1, so the best policy is random: right with probability 2 - sqrt(2).
    Sutton and Barto (2018), Reinforcement Learning: An Introduction, example 13.1.
    """
    next_state = [[0, 1], [2, 0], [1, 3], [3, 3]]
    return make_mdp(
        np.eye(4)[next_state],
        np.full((4, 2), -1.0),
        gamma,
        start=[1, 0, 0, 0],
        terminal=[False, False, False, True],
        observations=[0, 0, 0, 0],
    )


def random_walk(length: int = 5, gamma: float = 1.0) -> MDP:
    """States 1 to `length` between two terminal ones, of which the right one pays 1.

    Episodes start in the middle. The uniform policy over left (0) and right (1) is the walk of
    Sutton and Barto (2018), example 6.2.
    """
    length = Count()("length", length)
    last = length + 1
    states, one_hot = np.arange(last + 1), np.eye(last + 1)
    next_state = np.clip(states[:, None] + [-1, 1], 0, last)
    return make_mdp(
        one_hot[next_state],
        next_state == last,
        gamma,
        start=one_hot[last // 2],
        terminal=np.isin(states, (0, last)),
    )


def zhao_grid(gamma: float = 0.9) -> MDP:
    """A 5x5 grid that never ends, numbered row by row, with a uniform start.

    The actions are up, right, down, left and stay. Entering or staying in the target pays 1, and
    in a forbidden cell -1. Hitting the edge pays -1.
    Zhao (2025), Mathematical Foundations of Reinforcement Learning, figure 3.4.
    """
    pay = np.array(
        [
            [0, 0, 0, 0, 0],
            [0, -1, -1, 0, 0],
            [0, 0, -1, 0, 0],
            [0, -1, 1, -1, 0],
            [0, -1, 0, 0, 0],
        ]
    )
    moves = np.array([(-1, 0), (0, 1), (1, 0), (0, -1), (0, 0)])
    aimed_at = np.array(list(np.ndindex(5, 5)))[:, None] + moves
    reached = aimed_at.clip(0, 4)
    next_state = reached @ (5, 1)
    hits_edge = (reached != aimed_at).any(-1)
    return make_mdp(np.eye(25)[next_state], np.where(hits_edge, -1, pay.flat[next_state]), gamma)
