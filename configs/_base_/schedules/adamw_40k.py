_base_ = 'adamw_160k.py'

train_cfg = dict(max_iters=40000, val_interval=4000)
