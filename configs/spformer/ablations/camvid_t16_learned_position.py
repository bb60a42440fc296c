_base_ = 'camvid_t16_reference.py'

model = dict(backbone=dict(type='LearnedPositionSPFormer'))
