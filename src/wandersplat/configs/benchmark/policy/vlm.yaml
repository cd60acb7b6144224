_target_: wandersplat.policies.vlm.policy.VlmPolicy
model: ??? # A model directory, or a model name on the Hugging Face Hub.
adapter: null # A PEFT adapter, given like the model.
prompt_file: null
image_options: {} # Attributes of the image processor, such as +policy.image_options.do_image_splitting=false
max_new_tokens: 24
device: ${env.device}
