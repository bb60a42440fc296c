_base_ = 'imagenet_s16.py'

model = dict(backbone=dict(arch='base', drop_path_rate=0.6))
