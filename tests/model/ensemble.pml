/* An ensemble under rules.pml, while disks are lost, copied and moved. spin.py sets the bounds.

   The claim, in `check_elections`: whoever could be elected has every committed entry. And in `check_syncs`: a
   leader that has been replaced, and lacks a committed entry, gets no quorum to confirm it.

   Only the latest leader acts. What an earlier one does after an election involves other processes than that
   election did, so it could as well have come before it. Crashes and partitions need no steps: any process may
   be left out of any step, for any time. A step is atomic, and durable. */

#include "rules.pml"

#define NOBODY 255
#define EVERYONE ((1 << PROCESSES) - 1)
#define EXTRA N

/* Entries are numbered in the order of their zxids, and form a tree. Entry 0 stands for the empty log. */
Membership membership[ENTRIES + 1]; /* in force at each entry */
byte log[ENTRIES + 1];              /* the entries up to it, as a set */
byte entries, committed;

byte last[PROCESSES], current_epoch[PROCESSES];
byte running = EVERYONE & ~(1 << EXTRA), answering = EVERYONE;

byte leader = NOBODY, epoch, elections, faults;
byte deposed = NOBODY, deposed_epoch; /* an earlier leader, which may not know of the later one */
bool established, forgotten;
byte backers, backers_with_history; /* until it is established: who may count, as they were when they joined */

hidden byte p_, c_, set_, history_, kept_;
hidden byte decides_;

#define RANK(p) (current_epoch[p] * (ENTRIES + 1) + last[p])
#define IN_FORCE membership[last[leader]]
#define NEWEST membership[entries]
#define IS_SYNCED(p) (HAS(running, p) && current_epoch[p] == epoch)
#define IS_SETTLED (committed == last[leader] && !IN_FORCE.old_servers || WITHOUT_ONE_AT_A_TIME)
#define HAS_SEATS(p) (log[last[p]] & log[committed]) /* its log has a committed entry, and so names seats */
#define HAS_ROOM (established && entries < ENTRIES)
#define SET_OF(condition, set) set = 0; for (p_ : 0 .. N) { set = set | (condition) << p_ }

/* The most that can back a candidate. Leaves them in `set_`, and the outcome in `decides_`. */
inline hold_election(c) {
    SET_OF(HAS(running, p_) && ANSWERS(p_, answering) && (RANK(p_) <= RANK(c) || WITHOUT_BEST_HISTORY), set_);
    SET_OF(current_epoch[p_] > 0, history_);
    can_decide(membership[last[c]], last[c] == 0, set_, history_, decides_);
    decides_ = decides_ && HAS(running & answering, c);
    if
    :: decides_ && !current_epoch[c] -> /* it goes by its `peers`, which are the same everywhere */
        decides_ = !RESTORED && MAY_FOUND(FIRST_VOTERS, present_, 0)
    :: else
    fi
}

/* The ensemble is `forgotten` if each first voter has no committed entry, or an id that another process uses.
   Nothing tells that from a first start, so the search goes no further. */
inline check_elections() {
    SET_OF(p_ < N && HAS_SEATS(p_) && !(HAS(running, EXTRA) && member[EXTRA] == p_), kept_);
    forgotten = committed && !(kept_ & FIRST_VOTERS);
    for (c_ : 0 .. N) {
        if
        :: committed && !HAS(log[last[c_]], committed) && (last[c_] || !forgotten) ->
            hold_election(c_);
            if
            :: decides_ -> printf("process %d is elected without entry %d\n", c_, committed); assert(false)
            :: else
            fi
        :: else
        fi
    }
    skip
}

/* confirmations.py. It would answer with its whole log. Any process that has no later epoch may follow it. */
inline check_syncs() {
    if
    :: deposed != NOBODY && !HAS(log[last[deposed]], committed) ->
        set_ = 0;
        for (p_ : 0 .. N) {
            set_ = set_ | (HAS(running, p_) && current_epoch[p_] && current_epoch[p_] <= deposed_epoch
                           && COUNTS(membership[last[deposed]], p_, answering)) << member[p_]
        }
        if
        :: IS_QUORUM(membership[last[deposed]], set_) || !CONFIRMS ->
            printf("process %d answers a sync without entry %d\n", deposed, committed); assert(false)
        :: else
        fi
    :: else
    fi
}

inline steps_down(p) {
    deposed_epoch = (deposed == p -> 0 : deposed_epoch);
    deposed = (deposed == p -> NOBODY : deposed)
}

inline append() {
    entries++;
    log[entries] = log[last[leader]] | 1 << entries;
    NEWEST.founded = true;
    NEWEST.servers = IN_FORCE.servers;
    NEWEST.old_servers = IN_FORCE.old_servers;
    for (p_ : 0 .. N - 1) { NEWEST.seat[p_] = IN_FORCE.seat[p_] }
    last[leader] = entries
}

inline drop_old_servers() {
    NEWEST.old_servers = 0;
    for (p_ : 0 .. N - 1) { NEWEST.seat[p_] = (HAS(NEWEST.servers, p_) -> NEWEST.seat[p_] : NEVER_HEARD_OF) }
    skip
}

inline end_leadership() {
    leader = NOBODY; established = false; backers = 0; backers_with_history = 0
}

/* Steps of the protocol */

inline elect(c) {
    hold_election(c);
    if
    :: decides_ ->
        printf("process %d is elected\n", c);
        if
        :: established && committed -> deposed = leader; deposed_epoch = epoch
        :: else
        fi;
        steps_down(c);
        elections++; epoch++;
        leader = c; established = false; backers = set_; backers_with_history = history_ & set_;
        current_epoch[c] = epoch
    :: else
    fi
}

inline establish() {
    SET_OF(IS_SYNCED(p_) && HAS(backers, p_), set_);
    can_decide(IN_FORCE, last[leader] == 0, set_, backers_with_history, decides_);
    if
    :: decides_ ->
        append();
        printf("the leader opens its epoch with entry %d\n", entries);
        seats_at_opening(NEWEST, set_, backers_with_history, running & answering);
        drop_old_servers();
        established = true; backers = 0; backers_with_history = 0
    :: else
    fi
}

inline sync(p) {
    printf("process %d logs all that the leader has\n", p);
    steps_down(p);
    last[p] = last[leader]; current_epoch[p] = epoch
}

inline commit() {
    set_ = 0;
    for (p_ : 0 .. N) {
        set_ = set_ | (IS_SYNCED(p_) && last[p_] == last[leader] && COUNTS(IN_FORCE, p_, answering)) << member[p_]
    }
    if
    :: IS_QUORUM(IN_FORCE, set_) -> committed = last[leader]; printf("entry %d commits\n", committed)
    :: else
    fi
}

inline reconfigure(new_servers) {
    append();
    printf("entry %d changes the voters to the set %d\n", entries, new_servers);
    SET_OF(IS_SYNCED(p_), set_);
    seats_for_change(NEWEST, new_servers, set_);
    NEWEST.old_servers = NEWEST.servers;
    NEWEST.servers = new_servers;
    if
    :: WITHOUT_JOINT_MEMBERSHIP -> drop_old_servers()
    :: else
    fi
}

inline reseat(p) {
    append();
    printf("entry %d takes a step towards seating process %d\n", entries, p);
    next_seats(NEWEST, p, false) /* the leader may think the holder gone at any time */
}

/* Faults */

inline strike(p) {
    faults++;
    steps_down(p);
    backers = backers & ~(1 << p);
    backers_with_history = backers_with_history & backers;
    if
    :: leader == p -> end_leadership()
    :: else
    fi
}

inline lose_disk(p) {
    printf("process %d loses its disk\n", p);
    strike(p);
    last[p] = 0; current_epoch[p] = 0; directory[p] = PLACED_ID(faults + 1, directory[p] % 2)
}

inline move(p) {
    printf("process %d moves, and its old address is given up\n", p);
    strike(p);
    directory[p] = directory[p] ^ 1; vouched_for = vouched_for | 1 << p
}

inline start_extra(p) {
    faults++; running = EVERYONE; member[EXTRA] = p
}

/* Only once there are seats: a copy from the middle of a founding cannot be told apart. */
inline copy(p, elsewhere) {
    printf("process %d is a copy of process %d (at another address: %d)\n", EXTRA, p, elsewhere);
    start_extra(p);
    last[EXTRA] = last[p]; current_epoch[EXTRA] = current_epoch[p];
    directory[EXTRA] = directory[p] ^ (elsewhere && !WITHOUT_ADDRESSES);
    answering = EVERYONE & ~((1 - elsewhere) << EXTRA)
}

inline reuse_id(p) {
    printf("process %d starts empty, with the id of process %d\n", EXTRA, p);
    start_extra(p);
    directory[EXTRA] = PLACED_ID(faults + 1, 1)
}

#define STEP(guard, action) :: d_step { !forgotten && guard -> action; check_syncs(); check_elections() }
#define MAY_FAIL(p) (faults < FAULTS && HAS(VICTIMS, p))
#define MAY_DOUBLE(p) (MAY_FAIL(p) && COPIES && !HAS(running, EXTRA) && !HAS(vouched_for, p))
#define MAY_CHANGE(to) (HAS_ROOM && IS_SETTLED && to && to != IN_FORCE.servers)

#define PROCESS_STEPS(p) \
    STEP(elections < ELECTIONS && entries < ENTRIES, elect(p)) \
    STEP(leader != NOBODY && HAS(running, p) && (established || HAS(backers, p)) && RANK(p) != RANK(leader), sync(p)) \
    STEP(HAS_ROOM && IS_SETTLED && IS_SYNCED(p) && HAS(answering, p) && !SEATS(IN_FORCE, p), reseat(p))

#define MEMBER_STEPS(p) \
    PROCESS_STEPS(p) \
    STEP(MAY_FAIL(p) && current_epoch[p], lose_disk(p)) \
    STEP(MAY_FAIL(p) && COPIES && !HAS(vouched_for, p) && !(HAS(running, EXTRA) && member[EXTRA] == p), move(p)) \
    STEP(MAY_DOUBLE(p) && HAS_SEATS(p), copy(p, 1)) \
    STEP(MAY_DOUBLE(p) && HAS_SEATS(p), copy(p, 0)) \
    STEP(MAY_DOUBLE(p) && committed, reuse_id(p))

init {
    d_step {
        for (p_ : 0 .. N - 1) { member[p_] = p_; directory[p_] = PLACED_ID(1, 0) }
        membership[0].servers = FIRST_VOTERS;
        membership[0].founded = RESTORED;
        current_epoch[0] = RESTORED;
        epoch = RESTORED;
        if
        :: SERVING -> /* which spares the search the founding */
            elect(0);
            for (c_ : 1 .. N - 1) { current_epoch[c_] = HAS(FIRST_VOTERS, c_) }
            establish();
            for (c_ : 1 .. N - 1) { last[c_] = HAS(FIRST_VOTERS, c_) }
            commit()
        :: else
        fi
    }
    do
    STEP(leader != NOBODY && !established && entries < ENTRIES, establish())
    STEP(established && committed != last[leader], commit())
    STEP(HAS_ROOM && committed == last[leader], append(); printf("entry %d is a write\n", entries))
    STEP(MAY_CHANGE(FIRST_VOTERS), reconfigure(FIRST_VOTERS))
    STEP(MAY_CHANGE(OTHER_VOTERS), reconfigure(OTHER_VOTERS))
    STEP(HAS_ROOM && IN_FORCE.old_servers && (committed == last[leader] || WITHOUT_ONE_AT_A_TIME),
         append(); drop_old_servers(); printf("entry %d ends the change\n", entries))
    PROCESS_STEPS(EXTRA)
    MEMBER_STEPS(0)
    MEMBER_STEPS(1)
    MEMBER_STEPS(2)
#if N > 3
    MEMBER_STEPS(3)
#endif
#if N > 4
    MEMBER_STEPS(4)
#endif
    od
}
