"""Measure the builtin configs, and write each directory's metafile.yml and the two indexes."""

import json
from collections import defaultdict
from pathlib import Path

import yaml

import spformer_mm  # noqa: F401
from spformer_mm.analysis.config_cost import measure_config_complexity
from spformer_mm.config.building import SkipRandomInit
from spformer_mm.config.from_data import has_unset_num_classes
from spformer_mm.config.loading import is_classification, load_config

ROOT = Path(__file__).parents[1]
HEADER = '# Written by `python -m benchmarks.model_index`.\n'
NOTE = '# FLOPs are executed multiply-accumulates for one input. No weights are published.\n'
DATASETS = {
    'ade20k': 'ADE20K',
    'camvid': 'CamVid',
    'imagenet': 'ImageNet-1k',
    'mnist': 'MNIST',
    'pascal': 'Pascal Context',
}


def describe_model(path: Path) -> dict | None:
    """Return the model-index entry of a config, or None if the user's data decides its model."""
    config, dataset = load_config(path), DATASETS.get(path.stem.partition('_')[0])
    if has_unset_num_classes(config) or not dataset:
        return None
    with SkipRandomInit():
        size, counts = measure_config_complexity(config)
    relative_path = path.relative_to(ROOT)
    task = 'Image Classification' if is_classification(config) else 'Semantic Segmentation'
    return {
        'Name': '_'.join(relative_path.with_suffix('').parts[1:]),
        'Config': relative_path.as_posix(),
        'Metadata': {
            'Parameters': counts.parameters,
            'FLOPs': counts.as_executed,
            'Input Size': list(size),
        },
        'Results': [{'Task': task, 'Dataset': dataset, 'Metrics': None}],
    }


def write_indexes() -> None:
    metafiles, classifiers = defaultdict(list), []
    for path in sorted((ROOT / 'configs').rglob('*.py')):
        if {'_base_', 'datasets'} & set(path.relative_to(ROOT).parts):
            continue
        if entry := describe_model(path):
            metafiles[path.with_name('metafile.yml')].append(entry)
            if entry['Results'][0]['Task'] == 'Image Classification':
                classifiers.append(entry)
    for path, entries in metafiles.items():
        text = yaml.dump({'Models': entries}, sort_keys=False, default_flow_style=None, width=100)
        path.write_text(HEADER + NOTE + text)
    imports = [path.relative_to(ROOT).as_posix() for path in metafiles]
    (ROOT / 'model-index.yml').write_text(HEADER + yaml.dump({'Import': imports}))
    # MMPretrain's hub reads this at every start, and JSON parses much faster than YAML.
    lines = ',\n'.join(map(json.dumps, classifiers))
    (ROOT / 'configs/classifiers.json').write_text(f'{{"Models": [\n{lines}\n]}}\n')


if __name__ == '__main__':
    write_indexes()
