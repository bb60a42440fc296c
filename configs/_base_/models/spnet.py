# SPNet, for 1,000 classes.
model = dict(
    type='SuperpixelClassifier',
    backbone=dict(type='SPNet', hidden_units=8),
    head=dict(type='LinearClsHead', num_classes=1000),
)
