# GN-Bench's test_unseen split. Paths are relative to the working directory.
EVAL:
  STALL_PATIENCE: 16
  EARLY_STOP_STEPS: 500
  RENDERER:
    VIDEO_FPS: 10
    VIDEO_CODEC: libx264
    RESAMPLE_STEP_M: 0.05
    HEADING_LOOKAHEAD_M: 0.5
    YAW_SMOOTH_WINDOW: 9
TASK_CONFIG:
  ENVIRONMENT:
    MAX_EPISODE_STEPS: 500
  SIMULATOR:
    FORWARD_STEP_SIZE: 0.25
    TURN_ANGLE: 15
    RGB_SENSOR:
      WIDTH: 480
      HEIGHT: 360
      HFOV: 70 # the vertical angle, despite its name
  TASK:
    SUCCESS_DISTANCE: 3.0
  DATASET:
    TYPE: GN_Matrix
    DATA_PATH: data/datasets/GN_Matrix/InteriorGS/InteriorGS_test_unseen.parquet
    SCENES_DIR: data/scene_datasets/InteriorGS
