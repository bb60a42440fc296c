_base_ = 'camvid_t16_reference.py'

model = dict(backbone=dict(stage_blocks=(0,)))
