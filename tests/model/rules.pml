/* The rules that decide who leads and who votes, under the names that they have in src/coordkit/zab.
   test_same_rules.py holds the two equal. Each WITHOUT_... takes one rule away, for test_counterexamples.py.

   A set is a bit mask. There are N members, and one more process, which may run under any member's id. */

#define PROCESSES (N + 1)
#define HAS(set, i) (((set) >> (i)) & 1)
#define SIZE(set) (HAS(set, 0) + HAS(set, 1) + HAS(set, 2) + HAS(set, 3) + HAS(set, 4))

/* places.py: a directory id is a disk and one of two addresses. */
#define VACANT 1
#define NEVER_HEARD_OF 0
#define PLACED_ID(disk, address) (2 * (disk) + (address))
#define SAME_DIRECTORY(one, other) ((one) / 2 == (other) / 2)

typedef Membership {
    bool founded; /* it has an ensemble id */
    byte servers; /* the voters, or during a change the new ones */
    byte old_servers;
    byte seat[N];
}

byte member[PROCESSES];
byte directory[PROCESSES];
byte vouched_for; /* processes whose old address is known to be given up */

hidden byte i_, present_, remembering_, seated_, holder_;

/* membership.py */
#define VOTERS(m) (m.servers | m.old_servers)
#define MAJORITY(voters, set) (2 * SIZE((voters) & (set)) > SIZE(voters))
#define IS_QUORUM(m, set) (MAJORITY(m.servers, set) && (!m.old_servers || MAJORITY(m.old_servers, set)))
#define SEATS(m, p) (m.seat[member[p]] == NEVER_HEARD_OF || m.seat[member[p]] == directory[p])

/* quorums.py */
#define HAS_MOVED(m, p) (!SEATS(m, p) && SAME_DIRECTORY(m.seat[member[p]], directory[p]))
#define HOLDS_SEAT(m, p) \
    (SEATS(m, p) || WITHOUT_SEATS_IN_ELECTIONS || ((HAS(vouched_for, p) || WITHOUT_VOUCHING) && HAS_MOVED(m, p)))
#define REMEMBERS(m, p, with_history) ((HAS(with_history, p) || WITHOUT_HISTORY) && HOLDS_SEAT(m, p))

inline can_decide(m, is_first_election, voices, with_history, result) {
    present_ = 0;
    remembering_ = 0;
    for (i_ : 0 .. N) {
        present_ = present_ | HAS(voices, i_) << member[i_];
        remembering_ = remembering_ | (HAS(voices, i_) && REMEMBERS(m, i_, with_history)) << member[i_];
    }
    if
    :: IS_QUORUM(m, remembering_) -> result = true
    :: else ->
        if
        :: !(is_first_election) && !WITHOUT_FIRST_ELECTION_ONLY -> result = false
        :: else ->
            if
            :: !(VOTERS(m) & remembering_) -> result = !m.founded && IS_QUORUM(m, present_)
            :: else -> result = (WITHOUT_EVERY_VOTER -> IS_QUORUM(m, present_) : !(VOTERS(m) & ~present_))
            fi
        fi
    fi
}

/* founding.py */
#define MAY_FOUND(others, heard_empty, rivals) \
    ((WITHOUT_HEARING_ALL || !((others) & ~(heard_empty))) && !((others) & (rivals)))

/* learner.py. `answering` are the processes that a call to their address reaches. */
#define ANSWERS(p, answering) (HAS(answering, p) || WITHOUT_ANSWERING)
#define COUNTS(m, p, answering) (ANSWERS(p, answering) && (SEATS(m, p) || WITHOUT_SEATS_IN_COMMITS))

/* seats.py. Each of these turns `m` into the next membership. */

inline seats_at_opening(m, synced, with_history, heard) {
    seated_ = 0;
    remembering_ = 0;
    for (i_ : 0 .. N) {
        seated_ = seated_ | (HAS(synced, i_) && SEATS(m, i_)) << member[i_];
        remembering_ = remembering_ | (HAS(synced, i_) && REMEMBERS(m, i_, with_history)) << i_;
    }
    for (i_ : 0 .. N) {
        if
        :: (HAS(synced, i_) && (SEATS(m, i_) || WITHOUT_KEEPING_SEATS_AT_OPENING)
            || HAS(remembering_, i_) && !HAS(seated_, member[i_]) && !IS_QUORUM(m, seated_)) ->
            m.seat[member[i_]] = directory[i_]
        :: else
        fi
    }
    for (i_ : 0 .. N) {
        if
        :: HAS(heard, i_) && m.seat[member[i_]] == NEVER_HEARD_OF -> m.seat[member[i_]] = directory[i_]
        :: else
        fi
    }
}

inline seats_for_change(m, new_servers, synced) {
    for (i_ : 0 .. N - 1) {
        if
        :: HAS((new_servers) & ~m.servers, i_) -> m.seat[i_] = (HAS(synced, i_) -> directory[i_] : VACANT)
        :: else -> m.seat[i_] = (WITHOUT_KEEPING_SEATS_IN_CHANGES -> NEVER_HEARD_OF : m.seat[i_])
        fi
    }
}

inline next_seats(m, claimant, holder_is_present) {
    holder_ = m.seat[member[claimant]];
    if
    :: !HAS(VOTERS(m), member[claimant]) || holder_ == directory[claimant] -> skip
    :: else ->
        if
        :: holder_ == VACANT || holder_ == NEVER_HEARD_OF || WITHOUT_VACANCY ->
            m.seat[member[claimant]] = directory[claimant]
        :: else -> m.seat[member[claimant]] = (holder_is_present -> holder_ : VACANT)
        fi
    fi
}
