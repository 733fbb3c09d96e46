"""Commits of three Triton libraries, chosen by their subjects and file names before any was tried.

Each has the test files of the code that it changed. The first fix of attorch and of flash-linear-attention were known
to show in Triton's interpreter.
"""

FIXES = {
    "attorch": {
        "3199f2d": "tests/test_rms_norm_layer.py",
        "194d60c": "tests/test_layer_norm_layer.py",
        "0107f0f": "tests/test_act_layers.py",
        "7a43008": "tests/test_p_loss_layers.py",
    },
    "Liger-Kernel": {
        "9ac26bb8": "test/transformers/test_fused_linear_cross_entropy.py",
        "05b43a14": "test/transformers/test_cross_entropy.py",
        "f4a51fb8": "test/transformers/test_layer_norm.py",
        "d7c78df1": "test/transformers/test_rope.py",
        "1c0c75c3": "test/transformers/test_fused_linear_jsd.py",
    },
    "flash-linear-attention": {
        "a252c17d": "tests/modules/test_conv.py",
        "6d80721f": "tests/modules/test_conv.py",
        "de09abdf": "tests/ops/test_log_linear_attn.py",
        "51a8c0a8": "tests/ops/test_deltaformer.py",
        "ebd4dd27": "tests/ops/test_rwkv7.py",
        "7bc42455": "tests/modules/test_grpo.py",
        "bd67d117": "tests/modules/test_rotary.py",
        "b9bdbcf2": "tests/modules/test_l2warp.py",
        "4b02d15d": "tests/ops/test_linear_attn.py",
    },
}

# Rewrites, speed-ups and new features, which should leave every existing result as good as it was.
HARMLESS = {
    "attorch": {
        "65c04ef": "tests/test_layer_norm_layer.py",
        "f1f28c1": "tests/test_layer_norm_layer.py",
        "41ec749": "tests/test_glu_layer.py",
        "2e47a35": "tests/test_p_loss_layers.py",
        "b10bc26": "tests/test_softmax_layers.py",
    },
    "Liger-Kernel": {
        "9b80613f": "test/transformers/test_group_norm.py",
        "b0731743": "test/transformers/test_rms_norm.py",
        "2ce9bdde": "test/transformers/test_layer_norm.py",
        "f4081750": "test/transformers/test_fused_add_rms_norm.py",
        "48fb31fa": "test/transformers/test_poly_norm.py",
        "5c9cecc8": "test/transformers/test_tvd.py",
        "dea3a772": "test/transformers/test_group_norm.py",
        "8832b2e7": "test/transformers/test_cross_entropy.py",
    },
    "flash-linear-attention": {
        "3e432dec": "tests/ops/utils/test_cumsum.py",
        "81091cc6": "tests/ops/utils/test_pooling.py",
        "ebcbe896": "tests/modules/test_activation.py",
        "bce39a4e": "tests/modules/test_activation.py",
        "3c4c54ae": "tests/ops/test_gdn2.py",
    },
}
