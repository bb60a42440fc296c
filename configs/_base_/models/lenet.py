# LeNet-5, which takes 32x32 digits.
model = dict(
    type='ImageClassifier', backbone=dict(type='LeNet5', num_classes=10), head=dict(type='ClsHead')
)
