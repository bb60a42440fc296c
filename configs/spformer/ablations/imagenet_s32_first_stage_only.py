_base_ = '../imagenet_s32.py'

model = dict(backbone=dict(stage_blocks=(0,)))
