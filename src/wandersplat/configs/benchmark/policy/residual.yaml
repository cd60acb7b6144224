_target_: wandersplat.configs.residual_loader.load_residual
checkpoint: ??? # A model.zip from `wandersplat train`. It supplies the config values that it was trained with.
device: ${env.device}
