# SegFormer's MLP head, on the same pyramid as UPerNet.
_base_ = 'ade20k_s16_upernet.py'

model = dict(decode_head=dict(type='SegformerHead'))
