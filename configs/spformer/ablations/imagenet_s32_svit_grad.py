_base_ = 'imagenet_s32_svit.py'

model = dict(backbone=dict(association_grad=True))
