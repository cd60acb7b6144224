_target_: wandersplat.policies.vlm.policy.BaePolicy
model: model_zoo/GN-BAE
prompt_type: V1 # As in GN0's launcher. V1: camera and maps. V2: maps. V3: camera.
prompt_file: null # GN0's prompts.py. By default, GN0's paths under the working directory are searched.
max_actions_per_query: 1
max_new_tokens: 512
device: ${env.device}
