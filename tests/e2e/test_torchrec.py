"""TorchRec's tensors, checkpoints and EmbeddingBagCollection, against TorchRec itself."""

import contextlib
import copy

import pytest
import safetensors.torch
import sidewarp.torch
import torch
from support.calls import fails_with

torchrec = pytest.importorskip("torchrec")
Jagged = torchrec.KeyedJaggedTensor

KEYS = ["clicked", "unused", "user", "bought"]


def configs(pooling="MEAN"):
    shared = {"num_embeddings": 50, "weight_init_min": -1, "weight_init_max": 1}
    return [
        torchrec.EmbeddingBagConfig(name="user", embedding_dim=16, **shared),
        torchrec.EmbeddingBagConfig(
            name="item",
            embedding_dim=32,
            feature_names=["bought", "clicked"],
            pooling=torchrec.PoolingType[pooling],
            **shared,
        ),
        torchrec.EmbeddingBagConfig(
            name="brand", embedding_dim=64, feature_names=["bought"], **shared
        ),
    ]


def random_features(keys=KEYS, batch=6):
    lengths = torch.randint(0, 5, (len(keys) * batch,), dtype=torch.int32)
    count = int(lengths.sum())
    return Jagged(keys, torch.randint(0, 50, (count,)), torch.rand(count), lengths)


@pytest.fixture(autouse=True)
def fresh_model(grpc_sw):
    torch.manual_seed(0)
    yield
    with contextlib.suppress(sidewarp.Error):
        grpc_sw.unload_model("ebc")


def served_like(peer, sw, **options):
    module = sidewarp.torch.EmbeddingBagCollection(
        peer.embedding_bag_configs(), peer.is_weighted(), client=sw, model="ebc", **options
    )
    module.load_state_dict(peer.state_dict())
    return module


def test_a_keyed_jagged_tensor_is_looked_up_and_updated(sw):
    sw.put_tables("ebc", {"user": [[1], [2]], "item": [[10], [20]]})
    jagged = Jagged(
        ["item", "user"],
        values=torch.tensor([0, 1, 1]),
        weights=torch.tensor([1, 2, 3.0]),
        offsets=torch.tensor([0, 2, 2, 2, 3]),
    )
    assert torch.equal(sw.lookup("ebc", jagged), torch.tensor([[50.0, 0], [0, 6]]))
    assert sw.lookup("ebc", ["user", "user"], jagged).tolist() == [[5, 0], [0, 6]]
    sw.update("ebc", jagged, grads=torch.ones(2, 2), optimizer="sgd", lr=1)
    assert sw.lookup("ebc", jagged).tolist() == [[45, 0], [0, -3]]
    with fails_with("INVALID_ARGUMENT", "['user']", "['item', 'user']"):
        sw.lookup("ebc", ["user"], jagged)
    for extra in ({"lengths": [1, 1]}, {"ids": [0], "lengths": [1]}):
        with fails_with("INVALID_ARGUMENT", "KeyedJaggedTensor without"):
            sw.lookup("ebc", jagged, **extra)


def test_a_key_with_a_batch_of_one_is_given_once(grpc_sw):
    def jagged(*sizes):
        ids = torch.arange(sum(sizes)) % 2
        strides = [[size] for size in sizes]
        return Jagged(["user", "item"], ids, lengths=ids * 0 + 1, stride_per_key_per_rank=strides)

    grpc_sw.put_tables("ebc", {"user": [[1], [2]], "item": [[10], [20]]})
    assert grpc_sw.lookup("ebc", jagged(1, 3)).tolist() == [[1, 20], [1, 10], [1, 20]]
    with fails_with("INVALID_ARGUMENT", "batch sizes [2, 4]"):
        grpc_sw.lookup("ebc", jagged(2, 4))


@pytest.mark.parametrize("optimizer", ["sgd", "rowwise_adagrad"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_module_trains_as_torchrecs_does(sw, is_weighted, optimizer):
    check_training(sw, is_weighted, optimizer)


def test_the_module_trains_on_shards(start_server):
    with sidewarp.connect([start_server().address for _ in range(3)]) as sw:
        check_training(sw, False, "rowwise_adagrad", shard_by="rows")


def check_training(sw, is_weighted, optimizer, **options):
    peer = torchrec.EmbeddingBagCollection(configs("SUM" if is_weighted else "MEAN"), is_weighted)
    ours = served_like(peer, sw, optimizer=optimizer, lr=0.1, eps=1e-6, **options)
    if optimizer == "sgd":
        stepper = torch.optim.SGD(peer.parameters(), lr=0.1)
    else:
        stepper = torchrec.optim.RowWiseAdagrad(peer.parameters(), lr=0.1, eps=1e-6)
    heads = [torch.nn.Linear(144, 1)]
    heads.append(copy.deepcopy(heads[0]))

    for _ in range(4):
        features = random_features()
        results = [ours(features), peer(features)]
        assert results[0].keys() == results[1].keys()
        assert results[0].length_per_key() == results[1].length_per_key()
        torch.testing.assert_close(results[0].values(), results[1].values())
        stepper.zero_grad()
        for head, result in zip(heads, results, strict=True):
            head(result.values().tanh_()).square().mean().backward()
        stepper.step()
    torch.testing.assert_close(heads[0].weight.grad, heads[1].weight.grad)
    torch.testing.assert_close(dict(ours.state_dict()), dict(peer.state_dict()))


def test_the_module_is_the_sparse_part_of_torchrecs_dlrm(grpc_sw):
    from torchrec.models.dlrm import DLRM

    tables = [
        torchrec.EmbeddingBagConfig(
            name=key, embedding_dim=8, num_embeddings=50, feature_names=[key]
        )
        for key in KEYS
    ]
    served = sidewarp.torch.EmbeddingBagCollection(tables, client=grpc_sw, model="ebc")
    collections = served, torchrec.EmbeddingBagCollection(tables)
    ours, peer = (DLRM(collection, 3, [8], [4, 1]) for collection in collections)
    peer.load_state_dict(ours.state_dict())
    inputs = torch.randn(6, 3), random_features()
    torch.testing.assert_close(ours(*inputs), peer(*inputs))
    assert all(table.rows.any() for table in grpc_sw.get_tables("ebc").values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
def test_the_module_trains_on_cuda_tensors(sw):
    peer = torchrec.EmbeddingBagCollection(configs()[:1])
    ours, features = served_like(peer, sw, optimizer="sgd", lr=0.5), random_features(["user"])
    pooled = ours(features.to(torch.device("cuda"))).values()
    assert pooled.is_cuda
    pooled.square().sum().backward()
    peer(features).values().square().sum().backward()
    torch.optim.SGD(peer.parameters(), lr=0.5).step()
    torch.testing.assert_close(dict(ours.state_dict()), dict(peer.state_dict()))


def test_a_module_takes_the_model_that_is_served_and_writes_only_in_training(grpc_sw):
    peer = torchrec.EmbeddingBagCollection(configs())
    served_like(peer, grpc_sw)
    module = sidewarp.torch.EmbeddingBagCollection(configs(), client=grpc_sw, model="ebc")
    features = random_features()
    with torch.no_grad():
        assert not module(features).values().requires_grad
    pooled = module.eval()(features).values()
    torch.testing.assert_close(pooled, peer(features).values())
    assert not pooled.requires_grad and not list(module.parameters())
    with fails_with("FAILED_PRECONDITION", "'ebc'", "'brand'"):
        sidewarp.torch.EmbeddingBagCollection(configs()[:2], client=grpc_sw, model="ebc")


def test_a_state_dict_keeps_keys_and_formats(grpc_sw):
    tables = {table.name: torch.randn(3, table.embedding_dim) for table in configs()}
    grpc_sw.put_tables("ebc", tables, keys=[40, 7, 9], quantize={"item": "int4"}, capacity=5)
    module = sidewarp.torch.EmbeddingBagCollection(configs(), client=grpc_sw, model="ebc").eval()
    features, state = random_features(batch=60), module.state_dict()
    before = module(features).values()
    grpc_sw.upsert("ebc", "item", [1, 7], torch.ones(2, 32))
    assert not torch.equal(module(features).values(), before)
    of_item = {key: value for key, value in state.items() if ".item." in key}
    assert len(module.load_state_dict(of_item, strict=False).missing_keys) == 4
    assert torch.equal(module(features).values(), before)


def test_the_module_names_what_does_not_fit(grpc_sw):
    peer = torchrec.EmbeddingBagCollection(configs("SUM"), is_weighted=True)
    module = served_like(peer, grpc_sw)
    with fails_with("INVALID_ARGUMENT", "'bought'"):
        module(random_features(KEYS[:3]))
    features = random_features()
    with fails_with("INVALID_ARGUMENT", "no weights"):
        module(Jagged(KEYS, features.values(), lengths=features.lengths()))
    features.weights().requires_grad_()
    with fails_with("INVALID_ARGUMENT", "weights require a gradient"):
        module(features)
    with pytest.raises(RuntimeError, match=r"user.weight has shape \(49, 16\)"):
        module.load_state_dict(
            peer.state_dict() | {"embedding_bags.user.weight": torch.ones(49, 16)}
        )


@pytest.mark.parametrize("splits_factors", [True, False])
@pytest.mark.parametrize(("dtype", "bits"), [(torch.qint8, 8), (torch.quint4x2, 4)], ids=["8", "4"])
def test_a_quantised_checkpoint_gives_torchrecs_results(
    grpc_sw, tmp_path, dtype, bits, splits_factors
):
    from torchrec.quant import embedding_modules as quant

    floats = torchrec.EmbeddingBagCollection(configs("SUM"))
    observer = torch.ao.quantization.PlaceholderObserver.with_args
    floats.qconfig = torch.ao.quantization.QConfig(
        observer(dtype=torch.float), observer(dtype=dtype)
    )
    quant.quant_prep_enable_quant_state_dict_split_scale_bias_for_types(
        floats, [type(floats)] if splits_factors else []
    )
    peer = quant.EmbeddingBagCollection.from_float(floats)
    path = tmp_path / "model.safetensors"
    state = {key: getattr(value, "elem", value).clone() for key, value in peer.state_dict().items()}
    safetensors.torch.save_file(state, path)

    if splits_factors and bits == 8:
        grpc_sw.load_tables("ebc", path)
    else:
        with fails_with("INVALID_ARGUMENT", "format="):
            grpc_sw.load_tables("ebc", path)
        dims = {table.name: table.embedding_dim for table in configs()}
        grpc_sw.load_tables("ebc", path, format=f"fbgemm_int{bits}", dim=dims)
    ours = sidewarp.torch.EmbeddingBagCollection(configs("SUM"), client=grpc_sw, model="ebc").eval()
    features = random_features()
    torch.testing.assert_close(ours(features).values(), peer(features).values())
