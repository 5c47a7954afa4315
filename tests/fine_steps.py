"""A field in closed form, its map, and an integrator that shares no code with the product."""

import numpy as np


def uneven_field(x, y, z):
    """Free of divergence and linear along each axis, so that a map of it interpolates exactly."""
    return np.stack([0.1 + 0.002 * x + 0.001 * y, 0.002 * y - 0.001 * z, 2 - 0.004 * z + 0.001 * x + 1e-5 * x * y])


def write_map(path, field=uneven_field):
    """Returns the `[field]` table of a config."""
    nodes = np.stack(np.meshgrid(*3 * [np.linspace(-200, 200, 5)])).reshape(3, -1)
    np.savetxt(path, np.vstack([10 * nodes, field(*nodes)]).T)
    return {"bz": 2.0, "map": str(path)}


def fly(field, position, momentum, charge, length, steps):
    """Classical Runge-Kutta steps of dp/ds = 0.003 q p/|p| x B. Returns (steps + 1, 6, particles)."""

    def slope(state):
        direction = state[3:] / np.linalg.norm(state[3:], axis=0)
        return np.vstack([direction, 0.00299792458 * charge * np.cross(direction, field(*state[:3]), axis=0)])

    states, h = [np.vstack([position, momentum])], length / steps
    for _ in range(steps):
        a = slope(state := states[-1])
        b = slope(state + h / 2 * a)
        c = slope(state + h / 2 * b)
        states.append(state + h / 6 * (a + 2 * b + 2 * c + slope(state + h * c)))
    return np.array(states)
