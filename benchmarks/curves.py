"""Plot the learning curves from the output directories of benchmarks/learning.py.

python benchmarks/curves.py RESIDUAL_DIRECTORY IMITATE_DIRECTORY docs/learning.svg
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np


def read_columns(csv_path):
    """Return a structured array. NumPy removes the slashes from the column names."""
    return np.genfromtxt(csv_path, delimiter=",", names=True)


def plot_residual_curves(axes, directory):
    for seed, csv_path in enumerate(sorted(directory.glob("seed_*/*/tensorboard/progress.csv"))):
        columns = read_columns(csv_path)
        axes.plot(columns["timetotal_timesteps"] / 1000, columns["rolloutsuccess_rate"], label=f"seed {seed}")
    axes.set(title="Residual PPO over straight", xlabel="thousand steps", ylabel="training success rate")


def plot_imitation_curve(axes, directory):
    columns = read_columns(directory / "checkpoints/pilot.csv")
    axes.plot(columns["seconds"], columns["success"], label="success rate")
    axes.plot(columns["seconds"], columns["teacher_share"], "--", color="grey", label="fraction of expert steps")
    axes.set(title="imitate", xlabel="seconds")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("residual_directory", type=Path)
    parser.add_argument("imitate_directory", type=Path)
    parser.add_argument("output_path", type=Path)
    arguments = parser.parse_args()

    plt.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    figure, (residual_axes, imitation_axes) = plt.subplots(1, 2, figsize=(10, 3), sharey=True, layout="constrained")
    plot_residual_curves(residual_axes, arguments.residual_directory)
    plot_imitation_curve(imitation_axes, arguments.imitate_directory)
    for axes in figure.axes:
        axes.set_ylim(0, 1.02)
        axes.legend(frameon=False, loc="lower right")
    figure.savefig(arguments.output_path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
