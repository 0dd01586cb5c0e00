// Package launch starts the ranks of a job as processes and supervises them.
//
// [Main] turns a program into its own launcher. [Run] starts any other program,
// and is what the command "huddle run" calls. Either way the ranks' output arrives
// in whole lines, one rank's failure stops the others, and no rank outlives the
// launcher. The manual's docs/launching.md is the guide, and what follows is the detail.
//
// # Input and output
//
// Rank 0 inherits standard input. A restart reads a file again from where the job
// began, but what was read from a pipe is gone.
//
// An unfinished line is shown within 50 ms if it has a carriage return, if the output is
// a terminal, or if the rank has used the terminal. One over 1 MiB is shown in pieces.
// Such a line is broken only if other output comes in between. Without prefixes, standard
// error never breaks a line of standard output.
//
// A slow reader slows the ranks down, and a closed one stops the job. After any other
// write error, such as a full disk, the job runs on and the launcher fails at the end.
//
// # The terminal
//
// The first time that a rank reads the terminal or sets its modes, the launcher puts it
// in the foreground, until it ends or another rank asks. To hear Ctrl-C, Ctrl-\ and Ctrl-Z
// meanwhile, the launcher runs a cat(1) beside that rank.
//
//   - At Ctrl-Z that rank keeps the terminal until it has stopped, or for two seconds, so
//     that it can put the modes back.
//   - A job in the background says which rank needs the terminal, and stops until "fg".
//     If no shell is left to do that, or there is no cat, it fails and says so.
//   - A program behind timeout(1), or in a further process group, gets the terminal within
//     a second. Before Linux 5.17 the launcher cannot see that it is waiting.
//   - If the launcher was started with SIGTTIN ignored, as inside $(...) in an interactive
//     bash, the read fails with EIO.
//
// # Which rank is blamed
//
// A failing rank often leaves its job before its process ends, so a peer that it brings
// down may exit first. The launcher therefore waits up to half a second before it stops
// the rest, or up to five while only victims have failed. Of the ranks that fail in that
// time, it blames the earliest in the first of these groups that has one:
//
//  1. Ranks killed by a signal, or with a status other than 1.
//  2. Ranks with status 1. If there are several, the message names them all.
//  3. Victims, whatever their status: ranks whose calls have returned a lost peer, another
//     rank's abort or another rank's invalid argument. A rank may recover from one failure
//     and cause the next, so the blame goes to the one whose last such error is the oldest.
//
// A large process is slow to end. So a rank that was already ending when the launcher stopped
// the rest counts too, however late its status shows, unless it is behind a wrapper.
//
// Package collective tells the launcher of such errors, through a file that it finds by
// HUDDLE_MARK. What a rank prints decides nothing. A rank that cannot tell is judged by its
// status alone: one that does not use huddle, or has a /proc of its own.
//
// A rank that exits with status 0 has not failed. But if others wait for it in
// [collective.Join], under the job's own name and size, they get [collective.ErrPeerLost].
//
// # Signals
//
// Each rank has a process group of its own, so signals also reach a program behind a
// wrapper script, and the further groups that timeout(1) or "set -m" make. SIGUSR1 and
// SIGUSR2 go only to the process that has joined. If none has, they go to the outermost
// processes that catch them, or else to the first. Under nohup(1), SIGHUP is ignored.
//
// When a rank's first process ends, its other processes get SIGTERM, and SIGKILL after the
// grace period. If the launcher gets SIGKILL, so do the ranks. These are out of its reach:
//
//   - A process in another group than its rank began in survives a SIGKILL of the launcher.
//     "timeout --foreground" and "exec timeout" stay in the group.
//   - If no process of that other group has HUDDLE_MARK, as after "env -i", it gets no signal.
//   - Nor does one in a session of its own, as after setsid(1). Its rank ends without it.
package launch
