_base_ = 'imagenet_s56.py'

model = dict(backbone=dict(stem='conv'))
