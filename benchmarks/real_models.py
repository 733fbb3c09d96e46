"""Real models, with faults and harmless rewrites to plant in them. The benchmarks copy this file into a repository."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch import nn

TEXT = (
    "A kernel is a small program that computes one operation on tensors. When a model moves to a new chip, each of its "
    "kernels is written again, and each may round a little differently. Most differences do no harm, but a few do. "
)


def language_model(name):
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT * 4, return_tensors="pt").input_ids[:, :128]
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval(), (tokens,), {}


def resnet():
    """ResNet-18's shape, with drawn weights and statistics."""
    config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    config.num_labels = 100
    model = transformers.ResNetForImageClassification(config).eval()
    for norm in (each for each in model.modules() if isinstance(each, nn.BatchNorm2d)):
        for values, centre in ((norm.running_mean, 0), (norm.running_var, 1), (norm.weight, 1), (norm.bias, 0)):
            values.data.uniform_(centre - 0.5, centre + 0.5)
    return model, (torch.randn(2, 3, 96, 96),), {}


def pretrained(kind, name, **inputs):
    return kind.from_pretrained(name, dtype=torch.float32).eval(), (), inputs


def text_model(kind, name, **more):
    """Two sentences, of which the second is padded."""
    tokens = transformers.AutoTokenizer.from_pretrained(name)([TEXT, TEXT[:90]], return_tensors="pt", padding=True)
    return pretrained(kind, name, input_ids=tokens.input_ids, attention_mask=tokens.attention_mask, **more)


MODELS = {
    "smollm2": lambda: language_model("HuggingFaceTB/SmolLM2-135M"),
    "distilgpt2": lambda: language_model("distilbert/distilgpt2"),
    "resnet": resnet,
    # Nothing is planted in these.
    "distilbert": lambda: text_model(transformers.AutoModel, "distilbert/distilbert-base-uncased"),
    "minilm": lambda: text_model(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
    "t5": lambda: text_model(
        transformers.AutoModel, "google-t5/t5-small", decoder_input_ids=torch.randint(999, (2, 9))
    ),
    "dinov2": lambda: pretrained(
        transformers.AutoModel, "facebook/dinov2-small", pixel_values=torch.randn(1, 3, 112, 112)
    ),
    "resnet50": lambda: pretrained(
        transformers.AutoModel, "microsoft/resnet-50", pixel_values=torch.randn(1, 3, 64, 64)
    ),
    "wav2vec2": lambda: pretrained(
        transformers.AutoModel, "facebook/wav2vec2-base-960h", input_values=torch.randn(1, 8000)
    ),
    "whisper": lambda: pretrained(
        transformers.AutoModel,
        "openai/whisper-tiny",
        input_features=torch.randn(1, 80, 3000) / 2,
        decoder_input_ids=torch.randint(999, (1, 9)),
    ),
}


class Change(NamedTuple):
    model: str
    about: str
    layers: list  # that it is applied to, and that a fault must be blamed on
    apply: object


FAULTS, REWRITES = {}, {}


def registering(table):
    def describe(model, about, *layers):
        return lambda apply: table.setdefault(apply.__name__, Change(model, about, list(layers), apply))

    return describe


fault, rewrite = registering(FAULTS), registering(REWRITES)


def changed(name, changes):
    model, args, keywords = MODELS[name]()
    for change in ({**FAULTS, **REWRITES}[each] for each in changes):
        for layer in change.layers if change.model == name else ():
            change.apply(model.get_submodule(layer))
    return model, args, keywords


def through(x, dtype=torch.float16):
    return x.to(dtype).to(x.dtype)


def each_block(pattern, count=30):
    return [pattern.format(index) for index in range(count)]


@fault(
    "smollm2",
    "a norm's statistics in bfloat16, in all 30 blocks",
    *each_block("model.layers.{}.post_attention_layernorm"),
)
def narrow_statistics(norm):
    norm.forward = lambda x: (
        norm.weight * x * torch.rsqrt(through(x.square().mean(-1, True), torch.bfloat16) + norm.variance_epsilon)
    )


@fault("smollm2", "a norm's epsilon is 1e-6, not 1e-5", "model.layers.0.input_layernorm")
def wrong_epsilon(norm):
    norm.variance_epsilon = 1e-6


@fault("smollm2", "the rotary frequencies are stored in float16", "model.rotary_emb")
def narrow_frequencies(rotary):
    rotary.inv_freq.copy_(through(rotary.inv_freq))


@fault("smollm2", "a product with TF32's ten bits", "model.layers.7.mlp.down_proj")
def tf32_product(linear):
    linear.forward = lambda x: F.linear(through(x), through(linear.weight))


@fault("smollm2", "a block keeps its residual in float16, between its children", "model.layers.14")
def narrow_residual(block):
    def forward(x, **keywords):
        x = through(x + block.self_attn(block.input_layernorm(x), **keywords)[0])
        return x + block.mlp(block.post_attention_layernorm(x))

    block.forward = forward


@fault("smollm2", "attention's scale is 0.1% too large", "model.layers.5.self_attn")
def wrong_scale(attention):
    attention.scaling *= 1.001


@fault("smollm2", "SiLU from a table, in NumPy, past the dispatcher", "model.layers.9.mlp.act_fn")
def table_outside_the_dispatcher(activation):
    knots = np.linspace(-16, 16, 1025)

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            values = x.detach().numpy()
            return torch.from_numpy(values * np.interp(values, knots, 1 / (1 + np.exp(-knots))).astype(values.dtype))

        @staticmethod
        def backward(ctx, gradient):
            return torch.ops.aten.silu_backward(gradient, *ctx.saved_tensors)

    activation.forward = Kernel.apply


@fault("smollm2", "SiLU's backward pass drops a term", "model.layers.16.mlp.act_fn")
def backward_drops_a_term(activation):
    activation.forward = lambda x: x * torch.sigmoid(x).detach()


@fault("smollm2", "weights quantised to int8", "model.layers.20.self_attn.v_proj")
def quantised_weights(linear):
    step = linear.weight.data.abs().amax(1, True) / 127
    linear.weight.data = (linear.weight.data / step).round() * step


@fault("smollm2", "a product skips its last column", "model.layers.22.mlp.up_proj")
def dropped_tail(linear):
    linear.forward = lambda x: F.linear(x[..., :-1], linear.weight[:, :-1])


@fault("smollm2", "the gate is applied in float16, between the children", "model.layers.25.mlp")
def narrow_gate(mlp):
    mlp.forward = lambda x: mlp.down_proj(through(mlp.act_fn(mlp.gate_proj(x)) * mlp.up_proj(x)))


@fault("distilgpt2", "the exact GELU in place of the tanh one", "transformer.h.1.mlp.act")
def other_gelu(activation):
    activation.forward = F.gelu


@fault("distilgpt2", "a norm divides by n - 1", "transformer.h.3.ln_2")
def unbiased_variance(norm):
    norm.forward = lambda x: (
        (x - x.mean(-1, True)) * torch.rsqrt(x.var(-1, keepdim=True) + norm.eps) * norm.weight + norm.bias
    )


@fault("distilgpt2", "a bias is added in float16", "transformer.h.4.mlp.c_fc")
def narrow_bias(linear):
    linear.forward = lambda x: x @ linear.weight + through(linear.bias)


@fault("distilgpt2", "the tied weight gets no gradient from the output layer", "lm_head")
def tied_weight_detached(linear):
    linear.forward = lambda x: F.linear(x, linear.weight.detach())


@fault("distilgpt2", "one token's row is 0.1% off", "transformer.h.2.attn.c_proj")
def one_row(linear):
    scale = torch.ones(128, 1).index_fill(0, torch.tensor(127), 1.001)
    linear.register_forward_hook(lambda module, args, output: output * scale.to(output))


@fault(
    "resnet", "a convolution pads with its edge, not with zeros", "resnet.encoder.stages.1.layers.1.layer.0.convolution"
)
def wrong_padding(convolution):
    convolution.padding_mode = "replicate"


@fault("resnet", "a batch norm's epsilon is 1e-3", "resnet.encoder.stages.2.layers.0.layer.1.normalization")
def batch_norm_epsilon(norm):
    norm.eps = 1e-3


@fault("resnet", "average pooling in float16", "resnet.pooler")
def narrow_pooling(pool):
    pool.forward = lambda x: through(x).mean((2, 3), keepdim=True)


@rewrite("smollm2", "attention written out, in place of the fused op", "")
def written_attention(model):
    model.set_attn_implementation("eager")


@rewrite("smollm2", "torch's own rms_norm", *each_block("model.layers.{}.input_layernorm"))
def fused_norm(norm):
    norm.forward = lambda x: F.rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon)


@rewrite("smollm2", "the gate and up projections fused into one module", *each_block("model.layers.{}.mlp", 15))
def fused_projections(mlp):
    mlp.gate_up = nn.Linear(mlp.hidden_size, 2 * mlp.intermediate_size, bias=False)
    mlp.gate_up.weight.data = torch.cat([mlp.gate_proj.weight.data, mlp.up_proj.weight.data])
    del mlp.gate_proj, mlp.up_proj

    def forward(x):
        gate, up = mlp.gate_up(x).chunk(2, -1)
        return mlp.down_proj(mlp.act_fn(gate) * up)

    mlp.forward = forward


@rewrite("smollm2", "SiLU as x times its sigmoid", *each_block("model.layers.{}.mlp.act_fn"))
def written_silu(activation):
    activation.forward = lambda x: x * torch.sigmoid(x)


@rewrite("smollm2", "a product summed in three parts", *each_block("model.layers.{}.self_attn.o_proj"))
def split_sum(linear):
    linear.forward = lambda x: sum(
        F.linear(a, b) for a, b in zip(x.chunk(3, -1), linear.weight.chunk(3, -1), strict=True)
    )


@rewrite("distilgpt2", "torch's own tanh GELU", *each_block("transformer.h.{}.mlp.act", 6))
def fused_gelu(activation):
    activation.forward = lambda x: F.gelu(x, approximate="tanh")


@rewrite("distilgpt2", "a norm written out", *each_block("transformer.h.{}.ln_1", 6))
def written_norm(norm):
    def forward(x):
        centred = x - x.mean(-1, True)
        return centred / (centred.square().mean(-1, True) + norm.eps).sqrt() * norm.weight + norm.bias

    norm.forward = forward


@rewrite("distilgpt2", "attention's scale folded into the query weights", *each_block("transformer.h.{}.attn", 6))
def folded_scale(attention):
    scale, attention.scaling = 1 / math.sqrt(attention.head_dim), 1.0
    attention.c_attn.weight.data[:, : attention.embed_dim] *= scale
    attention.c_attn.bias.data[: attention.embed_dim] *= scale


@rewrite("resnet", "channels last", "")
def channels_last(model):
    model.to(memory_format=torch.channels_last)


@rewrite("resnet", "a batch norm folded into its convolution", "resnet.embedder.embedder")
def folded_batch_norm(layer):
    layer.convolution = torch.nn.utils.fuse_conv_bn_eval(layer.convolution, layer.normalization)
    layer.normalization = nn.Identity()
