"""The functions that a layer's reproducer and the probe both run. Source, since the script stands alone."""

HELPERS = '''
def tensor(array, dtype, order=None):
    """`order` lists the axes as they lie in memory."""
    value = torch.from_numpy(np.array(array)).to(getattr(torch, dtype)).to(DEVICE)
    return value.permute(order).contiguous().permute(np.argsort(order).tolist()) if order else value


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if hasattr(value, "__dataclass_fields__") and not isinstance(value, dict):
        value = {name: getattr(value, name) for name in value.__dataclass_fields__}
    items = [value[key] for key in sorted(value, key=str)] if isinstance(value, dict) else value
    return [each for item in items for each in tensors_in(item)] if isinstance(items, (list, tuple)) else []


def results(layer, call, x, kind):
    """The layer's outputs, its gradients, or its inputs as it leaves them."""
    if kind != "gradients":
        with torch.no_grad():
            outputs = tensors_in(call(layer, x))
        return {f"{kind[:-1]} {at}": each for at, each in enumerate(outputs if kind == "outputs" else x)}
    leaves = {f"x[{at}]": each.requires_grad_() for at, each in enumerate(x) if each.is_floating_point()}
    leaves.update((name, each) for name, each in layer.named_parameters() if each.requires_grad)
    outputs = [each for each in tensors_in(call(layer, [each.clone() for each in x])) if each.requires_grad]
    upstream = [np.random.RandomState(at).randint(-64, 65, each.shape) / 64 for at, each in enumerate(outputs)]
    upstream = [torch.as_tensor(values).to(each.dtype).to(each.device) for values, each in zip(upstream, outputs)]
    found = torch.autograd.grad(outputs, list(leaves.values()), upstream, allow_unused=True) if outputs else []
    found = {name: each for name, each in zip(leaves, found) if each is not None}
    return {f"gradient of {name}": found.get(name, torch.zeros_like(each)) for name, each in leaves.items()}
'''
