# Semantic FPN's head, on the same pyramid as UPerNet.
_base_ = 'ade20k_s16_upernet.py'

model = dict(decode_head=dict(type='FPNHead', feature_strides=[4, 8, 16, 32], channels=128))
