//! Tests of the whole store, through its public interface and the files that it leaves.

mod backups;
mod commits;
mod conformance;
mod crashes;
mod damage;
mod frames;
mod harness;
mod reads;
mod repairs;
mod space;
