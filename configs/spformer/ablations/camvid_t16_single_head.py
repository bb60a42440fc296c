_base_ = 'camvid_t16_reference.py'

model = dict(backbone=dict(cross_heads=1))
