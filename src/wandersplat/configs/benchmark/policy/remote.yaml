_target_: wandersplat.policies.remote.client.RemotePolicy
host: 127.0.0.1
port: 8000 # worker k uses port + k
ports: null # or a list, which is distributed among the workers
send_state: false
request_timeout: 600
connect_timeout: 600
metadata_timeout: 2
action_format: auto # or discrete, nav_delta
max_actions_per_query: 8
stop_eps: 0.001
min_chunk_translation: 0.0
translation_frame: chunk_start # or current
max_translation: 0.0 # 0 disables the limit
max_yaw: 0.0
