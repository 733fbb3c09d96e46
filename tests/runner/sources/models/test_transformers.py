"""Code that others wrote, with its key-value cache, tied weights and output classes. Nothing is downloaded."""

import importlib.util

import pytest

from model_repositories import blamed, switch

MODELS = """
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM
    from switch import CHANGED

    def llama():
        sizes = dict(hidden_size=32, intermediate_size=64, num_attention_heads=4, num_key_value_heads=2)
        model = LlamaForCausalLM(LlamaConfig(vocab_size=64, num_hidden_layers=2, tie_word_embeddings=True, **sizes))
        if CHANGED:
            model.set_attn_implementation("eager")
            model.model.layers[1].mlp.act_fn.forward = lambda x: x * torch.sigmoid(x.half()).float()
        tokens = torch.randint(64, (2, 24))
        with torch.no_grad():
            cache = model.eval()(tokens[:, :8]).past_key_values
        return model, (tokens[:, 8:],), {"past_key_values": cache}
"""


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs the transformers extra")
def test_a_llama_that_goes_on_from_its_cache(repository):
    suite = "framework: torch\nchecks: [accuracy]\nmodels: {llama: models:llama}\n"
    repository.commit(suite=suite, files={"models.py": MODELS, **switch(False)})
    repository.commit(files=switch(True))
    report = repository.compare()
    assert blamed(report) == {"llama": ["model.layers.1.mlp.act_fn"]}
    assert (report.coverage[0].unjudged, report.coverage[0].gradients > 25) == (0, True)
