# Written by `python -m benchmarks.model_index`.
Import:
- configs/baselines/metafile.yml
- configs/spformer/ablations/metafile.yml
- configs/spformer/metafile.yml
- configs/spformer/backbones/metafile.yml
- configs/spformer/decoders/metafile.yml
- configs/spnet/metafile.yml
