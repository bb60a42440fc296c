# Trains SSN's features on any segmentation dataset. It reports its superpixels' achievable mIoU.
_base_ = [
    '../_base_/models/ssn.py',
    '../_base_/datasets/custom.py',
    '../_base_/schedules/fine_tune_10k.py',
    '../_base_/runtimes/segmentation.py',
]

train_pipeline = _base_.train_pipeline
train_pipeline[2].crop_size = (200, 200)
train_dataloader = dict(batch_size=8, dataset=dict(pipeline=train_pipeline))
optim_wrapper = dict(optimizer=dict(lr=1e-3))
