custom_imports = dict(imports=['spformer_mm'])
env_cfg = dict(
    cudnn_benchmark=False,
    mp_cfg=dict(opencv_num_threads=0),
    dist_cfg=dict(backend='nccl'),
)
log_level = 'INFO'
load_from = None
resume = False

# Both options are read by `spformer-mm train` and `test`; see docs/speed.md.
precision = 'auto'  # bf16 training on a GPU that supports it, else fp32
ops_backend = 'auto'
