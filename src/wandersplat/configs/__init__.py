"""Front ends that convert Hydra overrides, YAML files and GN0's flags to typed configs and a policy factory."""

CONFIG_DIRECTORY_VARIABLE = "WANDERSPLAT_CONFIG_DIR"
"""The environment variable that `--config-dir` sets."""

CONFIG_NAME_KEY = "config_name"
"""The override that `--config-name` adds."""
