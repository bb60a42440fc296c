_base_ = 'imagenet.py'

model = dict(backbone=dict(hidden_units=4))
