"""Variational Monte Carlo for an Ising chain"""

import netket


def run() -> dict:
    chain = netket.graph.Chain(6)
    spins = netket.hilbert.Spin(0.5, chain.n_nodes)
    hamiltonian = netket.operator.Ising(spins, chain, h=1.0)
    sampler = netket.sampler.MetropolisLocal(spins)
    state = netket.vqs.MCState(sampler, netket.models.RBM(alpha=1), n_samples=128, seed=0, sampler_seed=1)
    natural = netket.optimizer.SR(diag_shift=0.1)
    driver = netket.VMC(
        hamiltonian, netket.optimizer.Sgd(0.05), variational_state=state, preconditioner=natural
    )
    driver.run(3, show_progress=False)
    return {"energy": state.expect(hamiltonian).mean, "parameters": state.parameters}
