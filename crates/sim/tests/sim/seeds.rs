use tidelog_sim::Simulation;

fn run(simulation: Simulation, seeds: u64) {
    if let Err(failure) = (0..seeds).try_for_each(|seed| simulation.run(seed)) {
        panic!("{failure}");
    }
}

#[test]
fn one_nodes_logs_match_their_model_through_crashes_and_damage() {
    run(Simulation::Storage, 60);
}

#[test]
fn a_cluster_keeps_its_promises_through_faults_and_then_heals() {
    run(Simulation::Cluster, 100);
}

#[test]
fn a_replay_happens_once_and_nothing_is_skipped_in_silence() {
    run(Simulation::Groups, 100);
}

#[test]
fn so_it_is_with_the_consumer_protocol_and_while_a_group_changes_protocol() {
    run(Simulation::ConsumerGroups, 60);
}

#[test]
fn transactions_are_all_or_nothing_and_readers_see_no_aborted_record() {
    run(Simulation::Transactions, 30);
}

#[test]
fn a_seed_replays_step_for_step() {
    for simulation in Simulation::ALL {
        let (first, again, other) = (simulation.trace(7), simulation.trace(7), simulation.trace(8));
        assert!(first == again && first != other);
    }
}

#[test]
fn an_uncleanly_elected_leader_serves_nothing_that_it_has_not_synced() {
    assert_eq!(Simulation::Cluster.run(111_286), Ok(()));
}

#[test]
fn what_is_committed_again_after_an_unclean_election_may_have_been_compacted() {
    assert_eq!(Simulation::Cluster.run(500_313), Ok(()));
}

#[test]
fn a_deletion_that_passes_a_reader_but_not_a_late_commit_is_not_forgotten_in_a_failover() {
    assert_eq!(Simulation::Groups.run(500_236), Ok(()));
}
