//! The bucket's markers, and the making and removing of regions.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use object_store::ObjectStoreExt;

use super::site::*;
use crate::storage::conformance::Site;
use crate::storage::conformance::harness::*;
use crate::storage::conformance::model::Model;
use crate::storage::disk::read_file;
use crate::storage::*;

const DIR: &str = "/backup";

fn open(site: &InBucket) -> Result<(Arc<BucketStore>, StateRecords), StoreError> {
    site.run(site.bucket().open(REGION, options(Clock::default())))
}

pub fn the_first_claim_stands_and_a_newer_format_is_refused(site: InBucket) {
    let bucket = site.bucket();
    assert_eq!(site.run(bucket.cluster_id()), Ok(None));
    let claims = site.run(join_all((0..4).map(|node| bucket.claim(u64::MAX - node))));
    let standing = site.run(bucket.cluster_id()).unwrap().unwrap();
    assert_eq!(claims, vec![Ok(standing); 4]);

    let foreign = BucketError::Foreign("cluster".into());
    for (text, error) in [(r#"{"format":2}"#, BucketError::NewerFormat(2)), ("hello", foreign)] {
        site.run(site.objects.put(&"cluster".into(), text.into())).unwrap();
        assert_eq!(site.run(bucket.cluster_id()), Err(error.clone()));
        assert_eq!(site.run(bucket.claim(1)), Err(error));
    }
}

pub fn regions_are_created_listed_and_destroyed(mut site: InBucket) {
    assert!(matches!(open(&site), Err(StoreError::Damaged(_))));
    assert_eq!(site.list("").len(), 0);
    let (bucket, other) = (site.bucket(), format!("{REGION}1"));
    site.run(bucket.create(&other)).unwrap();
    let neighbour = site.run(bucket.open(&other, options(Clock::default()))).unwrap().0;
    let mut region = site.start();
    site.run(bucket.create(REGION)).unwrap();
    region.append(1, 200_000);
    assert_eq!(site.run(bucket.regions()).unwrap(), [REGION, &other]);
    assert!(region.store.freeze().is_none());
    region.close();

    for _ in 0..2 {
        site.run(bucket.destroy(REGION)).unwrap();
        assert_eq!(site.run(bucket.regions()).unwrap(), [other.as_str()]);
        assert!(site.list("").iter().all(|object| object.location.as_ref().contains(&other)));
    }
    assert!(matches!(open(&site), Err(StoreError::Damaged(_))));
    Pending::send(&*neighbour, Vec::new()).outcome().unwrap();
    assert_eq!(site.open(&Model::default()).store.extent(key(1)), Extent::default());
}

pub fn a_region_that_lost_its_database_is_not_an_empty_one(mut site: InBucket) {
    site.start().close();
    for object in site.list("data/") {
        site.run(site.objects.delete(&object.location)).unwrap();
    }
    for _ in 0..3 {
        assert!(matches!(open(&site), Err(StoreError::Damaged(_))));
    }
}

/// A closed region whose clock was an hour ahead, and in which one batch of topic 1 is damaged.
fn damaged_source() -> SimulatedDisk {
    let (disk, dir) = (SimulatedDisk::new(1), Path::new(DIR));
    let clock = Clock::new(|| SystemTime::now() + Duration::from_secs(3600));
    let options = WalOptions { file_size: 4 << 20, clock, ..WalOptions::default() };
    let mut source = Modelled::<Wal>::create_with(&disk, dir, options);
    let mut spoiled = None;
    for round in 0..30 {
        let appends = [(1, 2_000), (2, 300_000), (3, 50)];
        let appends = appends.map(|(topic, size)| source.model.append(topic, size));
        spoiled = spoiled.or(Some(appends[0].clone()).filter(|_| round == 5));
        source.commit([&appends[..], &[put(&format!("round {round}"), "done")]].concat());
    }
    source.append(4, 100);
    source.commit(vec![source.model.trim(3, 7), source.model.trim(4, 1)]);
    source.close();

    let Some(Change::Append { batch, .. }) = spoiled else { unreachable!() };
    for name in disk.list(dir).unwrap() {
        let bytes = read_file(&disk, &dir.join(&name)).unwrap();
        if let Some(at) = memchr::memmem::find(&bytes, batch.bytes()) {
            disk.flip_bit(&dir.join(name), 8 * (at as u64 + 500)).unwrap();
        }
    }
    disk
}

fn load(site: &InBucket, disk: &SimulatedDisk) -> Result<(Arc<Wal>, StateRecords), StoreError> {
    let (source, records) = Wal::open(Arc::new(disk.clone()), Path::new(DIR), Default::default())?;
    let segments = [1, 2, 3, 4, 5].map(key);
    site.run(site.bucket().load(REGION, &*source, &segments, records.clone()))?;
    Ok((source, records))
}

pub fn a_loaded_region_is_its_source_with_holes_and_stamps(site: InBucket) {
    let disk = damaged_source();
    Inspection::of(Arc::new(disk.clone()), Path::new(DIR)).unwrap().repair().unwrap();
    let (source, records) = load(&site, &disk).unwrap();
    let (store, loaded) = open(&site).unwrap();
    assert_eq!(loaded, records);
    let mut holes = 0;
    for segment in [1, 2, 3, 4, 5].map(key) {
        let extent = source.extent(segment);
        assert_eq!(store.extent(segment), extent);
        for offset in 0..=extent.end.offset {
            let read = |store: &dyn Store| wait(store.read(segment, offset, 1)).unwrap();
            assert!(read(&*store) == read(&*source), "offset {offset}");
            assert_eq!(store.hole_at(segment, offset), source.hole_at(segment, offset));
            holes += usize::from(store.hole_at(segment, offset).is_some());
            let place = wait(source.locate(segment, Target::Offset(offset))).unwrap();
            let (bytes, time_ms) = (place.start.bytes, place.time_ms.unwrap_or(0));
            for target in [Target::Offset(offset), Target::Bytes(bytes), Target::Time(time_ms)] {
                let locate = |store: &dyn Store| wait(store.locate(segment, target)).unwrap();
                assert_eq!(locate(&*store), locate(&*source), "{target:?}");
            }
        }
    }
    assert!(holes > 0);

    let append = Change::Append { segment: key(5), offset: 0, batch: batch(0, 100) };
    Pending::send(&*store, vec![append]).outcome().unwrap();
    let later = wait(store.read(key(5), 0, 1)).unwrap().remove(0);
    assert!(later.sequence >= 91 && later.time_ms >= source.extent(key(4)).last_time_ms);

    wait(source.close()).unwrap();
    assert!(load(&site, &disk).unwrap_err().to_string().contains("already has a region"));
    Pending::send(&*store, Vec::new()).outcome().unwrap();
}

pub fn a_load_that_fails_leaves_no_region(site: InBucket) {
    assert!(matches!(load(&site, &damaged_source()), Err(StoreError::Damaged(_))));
    assert_eq!(site.list("").len(), 0);
}
