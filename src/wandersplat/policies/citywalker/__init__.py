"""CityWalker, a point-goal policy that predicts waypoints from five frames, five positions and the goal."""
