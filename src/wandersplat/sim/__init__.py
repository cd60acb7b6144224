"""The batched simulator, with its tasks, sensors and dynamics, and the shortest-path expert."""
