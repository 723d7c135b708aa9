import torch

from lofar_training.row_adam import RowAdam


def test_rows_that_are_idle_for_long_end_where_dense_adam_puts_them():
    random = torch.Generator().manual_seed(0)
    start = torch.randn(300, 4, generator=random) * 0.01
    dense = start.clone().requires_grad_()
    reference, lazy = torch.optim.Adam([dense], 1e-3), RowAdam(start, 1e-3)
    for step in range(400):
        # Row 0 is used at every step, and most rows a few times in all.
        rows = (torch.rand(5, generator=random) ** 3 * 300).long().unique()
        now = lazy.read(rows)
        torch.testing.assert_close(now.weights, dense.detach()[rows], rtol=0, atol=1e-5)
        gradient = torch.randn(len(rows), 4, generator=random)
        dense.grad = torch.zeros_like(start).index_copy(0, rows, gradient)
        reference.step()
        lazy.step(now, gradient)
        if step % 150 == 0:
            lazy.weights()
    assert (dense - start).abs().mean() > 0.01
    torch.testing.assert_close(lazy.weights(), dense.detach(), rtol=0, atol=1e-5)
