_base_ = 'imagenet.py'

# A checkpoint trained with ssn.py. Set it here, or through the environment variable.
pack = dict(
    type='PackSuperpixels',
    method='ssn',
    checkpoint='{{$SSN_CHECKPOINT:work_dirs/ssn/iter_10000.pth}}',
    n=784,
)
train_dataloader = dict(dataset=dict(pipeline=[*_base_.train_pipeline[:-1], pack]))
val_dataloader = dict(dataset=dict(pipeline=[*_base_.test_pipeline[:-1], pack]))
test_dataloader = val_dataloader
