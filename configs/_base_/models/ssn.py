# SSN, which takes a segmentor's inputs.
_base_ = 'segmentor.py'

model = dict(type='SSN', data_preprocessor=dict(size_divisor=8))
