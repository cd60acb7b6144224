"""An example task, sensor and policy. docs/extending.md explains them."""
