"""Score a TurtleBot 4 that steers by its lidar, in your own capture.

python examples/03_drive_a_robot_in_your_scan.py scan.ply --up=+z
"""

import argparse
import math

import numpy as np

import wandersplat as ws

CLEARANCE_M = 0.6
HALF_WIDTH_RAD = math.radians(25)

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("scan", help="A file of Gaussians, in metres.")
parser.add_argument("--up", help="The up axis, such as +z or -y. By default, it is detected.")
parser.add_argument("--episodes", type=int, default=10)
parser.add_argument("--max-steps", type=int, default=600)
options = parser.parse_args()


class SteerToFreeSpace:
    """Drives along the unobstructed beam that points most nearly to the goal."""

    capabilities = ws.PolicyCapabilities(context_size=0, observation_keys=("lidar.ranges",))

    def act(self, observation):
        ranges_m = observation["lidar.ranges"]  # Counter-clockwise, from the beam that points backwards.
        beam_bearings_rad = np.linspace(-math.pi, math.pi, len(ranges_m), endpoint=False)
        blocked_bearings_rad = beam_bearings_rad[ranges_m < CLEARANCE_M]
        is_free = (np.cos(beam_bearings_rad[:, None] - blocked_bearings_rad) < math.cos(HALF_WIDTH_RAD)).all(axis=1)
        forward_m, left_m = observation["goal_body"]
        alignments = np.cos(beam_bearings_rad - math.atan2(left_m, forward_m))
        bearing_rad = beam_bearings_rad[np.argmax(np.where(is_free, alignments, alignments - 2))]
        return ws.Action(vx=0.3 * max(math.cos(bearing_rad), 0), yaw_rate=1.5 * bearing_rad)


scene = ws.load_scene(options.scan, up=options.up, robot="turtlebot4")  # The ground depends on the robot's body.
run = ws.evaluate(
    SteerToFreeSpace(),
    scenes=[scene],
    episodes=ws.sample_episodes(scene, count=options.episodes, length_m=(2, 8)),
    robot="turtlebot4",
    simulation={"env.max_steps": options.max_steps},
    output_directory=f"results/lidar_{scene.id}",
    policy_tag="version_1",
)
print(f"Success rate: {run.summary.success_rate:.0%} ({run.summary.scored})")
