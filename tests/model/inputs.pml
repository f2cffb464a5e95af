/* Prints what rules.pml decides for every input within the bounds, one line each, for test_same_rules.py.

   Member p runs as process p. The extra process has member 0's id, and takes part if TWIN is set. */

#include "rules.pml"

#define ALL ((1 << N) - 1)

Membership m, next;
byte p, choice, voices, with_history, first;
hidden byte result, j_;

inline print_seats() {
    printf(" ;");
    for (j_ : 0 .. N - 1) { printf(" %d", next.seat[j_]); next.seat[j_] = m.seat[j_] }
    skip
}

inline print_decisions() {
    printf("> %d %d %d %d %d %d %d ;", m.servers, m.old_servers, m.founded, first, voices, with_history, vouched_for);
    next.servers = m.servers;
    next.old_servers = m.old_servers;
    for (j_ : 0 .. N - 1) { printf(" %d", m.seat[j_]); next.seat[j_] = m.seat[j_] }
    printf(" ;");
    for (j_ : 0 .. N) { printf(" %d", directory[j_]) }
    can_decide(m, first, voices, with_history, result);
    printf(" ; %d %d", IS_QUORUM(m, voices), result);
    printf(" %d", MAY_FOUND(m.servers, voices & ~with_history, with_history));
    printf(" %d", MAY_FOUND(m.servers, voices, with_history));
    printf(" %d %d", COUNTS(m, 0, 0), COUNTS(m, 0, 1));
    seats_at_opening(next, voices, with_history, 0); print_seats();
    seats_at_opening(next, voices, with_history, ALL); print_seats();
    seats_for_change(next, ALL, voices); print_seats();
    next_seats(next, 0, false); print_seats();
    next_seats(next, 0, true); print_seats();
    printf("\n")
}

init {
    select(choice : 1 .. ALL); m.servers = choice;
    if
    :: select(choice : 0 .. (JOINT -> ALL : 0)); m.old_servers = choice; m.founded = true
    :: first = true; m.founded = true
    :: first = true
    fi;
    for (p : 0 .. N - 1 + TWIN) {
        member[p] = p % N;
        directory[p] = PLACED_ID(1, 0);
        if
        :: p < SEATED && HAS(VOTERS(m), p) -> m.seat[p] = VACANT
        :: p < SEATED && HAS(VOTERS(m), p) -> m.seat[p] = PLACED_ID(1, 0)
        :: true
        fi;
        if
        :: voices = voices | 1 << p;
            if
            :: with_history = with_history | 1 << p
            :: true
            fi;
            if
            :: member[p] < SEATED && p < N || p == N -> directory[p] = PLACED_ID(2, p / N)
            :: member[p] < SEATED && p < N && !TWIN || p == N -> directory[p] = PLACED_ID(1, 1)
            :: member[p] < SEATED && p < N && !TWIN || p == N ->
                directory[p] = PLACED_ID(1, 1); vouched_for = vouched_for | 1 << p
            :: p < N
            fi
        :: true
        fi
    }
    choice = 0;
    d_step { print_decisions() }
}
